services:
  memhub:
    build: .
    restart: unless-stopped
    init: true
    env_file:
      - path: .env
        required: false
    # These win over .env, whose host and data path describe the host machine.
    environment:
      MEMHUB_HOST: 0.0.0.0
      MEMHUB_DATA: /data
      MEMHUB_PORT: ${MEMHUB_PORT:-8765}
    ports:
      - 127.0.0.1:${MEMHUB_PORT:-8765}:${MEMHUB_PORT:-8765}
    volumes:
      - ./data:/data
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    logging:
      driver: local
