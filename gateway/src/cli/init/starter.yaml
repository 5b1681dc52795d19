# yaml-language-server: $schema=@SCHEMA_FILE@
# Edits take effect while Usher runs. `usher check` finds mistakes first.
version: 1
listen: 127.0.0.1:8080
storage: usher.db
env_file: @ENV_FILE@    # holds the keys below; keep it out of version control

admin:
  listen: 127.0.0.1:8081
  key: ${USHER_ADMIN_KEY}

callers:
  my-app:
    key: ${MY_APP_KEY}
    rate: {requests: 600/min, concurrent: 20}
    budget: @BUDGET@
