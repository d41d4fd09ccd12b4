core_sources += files(
  'peer_client.c',
  'peer_parts.c',
  'peer_service.c',
  'peers.c',
)
