from rifl_agent.cli import app

app(prog_name="rifl-agent")
