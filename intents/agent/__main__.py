from intents.agent.main import main

main()
