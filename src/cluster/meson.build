core_sources += files(
  'address.c',
  'peer_client.c',
  'peer_service.c',
  'peers.c',
  'peers_roster.c',
  'token.c',
)
