# A remote cache and execution service on loopback. The test fills in the port.
server:
  - !channel
    address: 127.0.0.1:PORT
    insecure-mode: true
connections:
  - !sql-connection &sql
    connection-string: sqlite:///scheduler.db
storages:
  - !disk-storage &storage
    path: storage
caches:
  - !lru-action-cache &cache
    storage: *storage
    max-cached-refs: 256
schedulers:
  - !sql-scheduler &scheduler
    sql: *sql
    poll-interval: 0.1
    assigners: [!priority-age-assigner {count: 1, interval: 0.1}]
    action-cache: *cache
    storage: *storage
instances:
  - name: ""
    services:
      - !action-cache {cache: *cache}
      - !execution {scheduler: *scheduler}
      - !cas {storage: *storage}
      - !bytestream {storage: *storage}
thread-pool-size: 100
