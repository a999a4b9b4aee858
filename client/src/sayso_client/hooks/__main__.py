from sayso_client.hooks.cli import main

main()
