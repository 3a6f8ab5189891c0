from rifl_server.cli import app

app(prog_name="rifl-server")
