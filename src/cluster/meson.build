core_sources += files(
  'address.c',
  'membership.c',
  'peer_client.c',
  'peer_service.c',
  'peers.c',
  'token.c',
)
