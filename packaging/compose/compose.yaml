# One gateway on SQLite. See docs/how-to/kubernetes.md.
name: usher

services:
  usher:
    image: usher:local
    pull_policy: never
    build:
      context: ../..
      dockerfile: packaging/image/Containerfile
    restart: unless-stopped
    # Every variable in this file reaches the policy.
    env_file: .env
    environment:
      USHER_READ_ONLY_POLICY: "true"
    # Turn on TLS before you publish these beyond loopback.
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:8081:8081
    extra_hosts:
      - host.docker.internal:host-gateway
    volumes:
      # The folder, since a mount of one file misses an editor's rename.
      - ./policy:/etc/usher:ro
      - data:/var/lib/usher
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 2g
    # More than the policy's `timeouts.drain`.
    stop_grace_period: 45s
    healthcheck:
      # The image has no curl.
      test:
        - CMD
        - bash
        - -c
        - >-
          exec 3<>/dev/tcp/127.0.0.1/8080 && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3
          && head -n 1 <&3 | grep -q ' 200 '
      interval: 10s
      timeout: 3s
      start_period: 2m

volumes:
  data:
