import shutil
import sqlite3
import sys
from contextlib import closing

import duckdb
import polars as pl
import psycopg
import pytest

from rifl.errors import LoginError, UnreachableError
from rifl_agent.storage.source import Source
from tests.conftest import required
from tests.data.helpers import PATIENTS, SURVIVAL, N, assert_is_the_hospital, cohort_of, refusal
from tests.data.mariadb import mariadb
from tests.harness import free_port


@pytest.fixture(scope="module")
def new_mariadb(tmp_path_factory):
    required(shutil.which("mariadbd"), "A MariaDB server")
    with mariadb(tmp_path_factory.mktemp("mariadb")) as new_database:
        yield new_database


@pytest.fixture(params=["sqlite", "duckdb", "postgresql", "mysql"])
def url(request, tmp_path):
    file, mark, kind = tmp_path / "ward #1.db", "%s", request.param
    if kind == "postgresql":
        connection = psycopg.connect(url := request.getfixturevalue("postgres_url"))
        connection.execute("SET check_function_bodies = off")
        connection.execute("CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM stays; SELECT 1' LANGUAGE sql")
    elif kind == "mysql":
        url, connection = request.getfixturevalue("new_mariadb")()
        connection.query("CREATE FUNCTION wipe() RETURNS int BEGIN DELETE FROM stays; RETURN 1; END")
    else:
        url, connection, mark = (
            f"{kind}:///{file}",
            {"sqlite": sqlite3, "duckdb": duckdb}[kind].connect(file),
            "?",
        )
    with closing(connection), closing(connection.cursor()) as cursor:
        died = {"mysql": "bit", "duckdb": "boolean"}.get(kind, "int")
        columns = (
            f"id int, age float8, cost numeric(9, 2), sex text, admitted date, seen timestamp, died {died}"
        )
        cursor.execute(f"CREATE TABLE stays ({columns})")
        rows = PATIENTS.cast({pl.Date: pl.String}).rows()
        cursor.executemany(f"INSERT INTO stays VALUES ({', '.join([mark] * 7)})", rows)
        connection.commit()
    return url


def test_a_query_gives_the_same_cohort(url, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", url)
    query = "SELECT * FROM stays WHERE sex LIKE '%in' ORDER BY id;"
    assert_is_the_hospital(cohort := cohort_of(SURVIVAL, url_env="WAREHOUSE", query=query))
    assert cohort_of(SURVIVAL, url=url, query=query.replace("id;", "age")).question == cohort.question
    assert len(cohort_of(SURVIVAL, url=url, query="SELECT * FROM stays WHERE id < 0").sample.y) == 0


def test_a_query_cannot_write(url, tmp_path):
    for query in (
        "DELETE FROM stays RETURNING *",
        "DROP TABLE stays",
        "WITH gone AS (DELETE FROM stays RETURNING *) SELECT * FROM gone",
        "SELECT * FROM stays; COMMIT; BEGIN READ WRITE; DELETE FROM stays; COMMIT",
        "SELECT *, wipe() FROM stays",
        f"VACUUM INTO '{tmp_path}/copy.db'",
        f"COPY stays TO '{tmp_path}/copy.db'",
    ):
        assert "The query failed" in refusal(SURVIVAL, url=url, query=query)
    assert len(cohort_of(SURVIVAL, url=url, query="SELECT * FROM stays").sample.y) == N
    assert not (tmp_path / "copy.db").exists()


@pytest.mark.parametrize("url", ["postgresql", "mysql"], indirect=True)
def test_outages_and_refused_logins_are_told_from_faults(url):
    cut = {
        "postgresql": "SELECT *, pg_terminate_backend(pg_backend_pid()) FROM stays",
        "mysql": "SET STATEMENT max_statement_time = 0.01 FOR SELECT *, SLEEP(1) FROM stays",
    }[url.partition(":")[0]]
    with pytest.raises(UnreachableError, match="did not finish"):
        cohort_of(SURVIVAL, url=url, query=cut)
    scheme, host = url.partition(":")[0], url.partition("@")[2]
    with pytest.raises(LoginError) as refused:
        cohort_of(SURVIVAL, url=f"{scheme}://stranger:s3cret@{host}", query="SELECT 1")
    assert "s3cret" not in str(refused.value)
    with pytest.raises(UnreachableError, match="Cannot connect"):
        cohort_of(SURVIVAL, url=f"{scheme}://me@127.0.0.1:{free_port()}/ward", query="SELECT 1")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret%zz@127.0.0.1/ward",
        "mysql://me:s3cret@127.0.0.1:port/ward",
        "mysql+absent://me:s3cret@127.0.0.1/ward",
        "db2://me:s3cret@127.0.0.1",
    ],
)
def test_a_wrong_url_does_not_show_its_password(url):
    message = refusal(SURVIVAL, url=url, query="SELECT 1")
    assert "`url`" in message and "s3cret" not in message + repr(Source(url=url, query="SELECT 1"))


@pytest.mark.parametrize(("dialect", "driver"), [("mssql", "pyodbc"), ("oracle", "oracledb")])
def test_a_missing_driver_names_its_extra(monkeypatch, dialect, driver):
    monkeypatch.setitem(sys.modules, driver, None)
    assert f'".[{dialect}]"' in refusal(SURVIVAL, url=f"{dialect}://me@127.0.0.1/ward", query="SELECT 1")
