core_sources += files(
  'membership.c',
  'peer_client.c',
  'peer_service.c',
  'peers.c',
)
