import os

import psycopg

with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as connection:
    connection.execute("CREATE TABLE pipelined (n int PRIMARY KEY)")
    with connection.pipeline():
        connection.cursor().executemany("INSERT INTO pipelined VALUES (%s)", [(n,) for n in range(3000)])
    try:
        with connection.pipeline():
            for n in (-1, 0, -2):
                connection.execute("INSERT INTO pipelined VALUES (%s)", (n,))
        raise AssertionError("the duplicate was accepted")
    except psycopg.errors.UniqueViolation:
        pass
    with connection.cursor().copy("COPY pipelined FROM STDIN") as copy:
        copy.write_row((-3,))
    assert connection.execute("SELECT count(*) FROM pipelined").fetchone() == (3001,)

    value = os.urandom(100_000_000)
    assert connection.execute("SELECT %b::bytea", (value,), binary=True).fetchone() == (value,)

    connection.execute("LISTEN news")
    with psycopg.connect("sslmode=require max_protocol_version=latest", autocommit=True) as other:
        other.execute("NOTIFY news, 'hello'")
    assert [notice.payload for notice in connection.notifies(timeout=60, stop_after=1)] == ["hello"]
print("psycopg works")
