display_information:
  name: Sayso
  description: Approve or deny what AI agents want to do.
features:
  bot_user:
    display_name: Sayso
    always_online: false
  app_home:
    messages_tab_enabled: true
    messages_tab_read_only_enabled: true
  slash_commands:
    - command: /sayso
      description: Link your Slack user to your Sayso account
      usage_hint: link CODE | unlink
      should_escape: false
oauth_config:
  scopes:
    bot:
      - chat:write
      - commands
      - channels:history
      - groups:history
settings:
  interactivity:
    is_enabled: true
  socket_mode_enabled: true
  org_deploy_enabled: false
  token_rotation_enabled: false
