"""Connections to SQLite or PostgreSQL."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, inspect, make_url
from sqlalchemy.exc import ArgumentError, OperationalError

from etl_core.errors import FormatError, SettingsError, UnavailableError
from etl_lineage.db.tables import metadata

# Any number will do, as long as every instance uses the same one.
_MIGRATION_LOCK = 0x6C616B65
# Alembic keeps the running migration in module globals.
_migrating = threading.Lock()


class Database:
    """A pool of connections. Opening it creates the tables, or runs the migrations that they lack."""

    def __init__(self, url: str) -> None:
        address = _address(url)
        is_sqlite = address.get_backend_name() == "sqlite"
        waits = {"timeout": 30} if is_sqlite else {"connect_timeout": 10}
        self._engine = create_engine(address, connect_args=waits, pool_size=8, hide_parameters=True)
        try:
            if is_sqlite:
                Path(address.database or "").parent.mkdir(parents=True, exist_ok=True)
            self._migrate()
        except (OperationalError, OSError) as error:
            self.close()
            reason = getattr(error, "orig", error)
            raise UnavailableError(f"Cannot open the database {address.set(query={})}: {reason}") from None

    def reading(self) -> Connection:
        """A connection with no transaction, for single reads."""
        return self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A connection whose reads all see the same state, even while events arrive."""
        with self._engine.connect() as connection:
            is_sqlite = connection.dialect.name == "sqlite"
            connection.exec_driver_sql("BEGIN" if is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    def writing(self) -> AbstractContextManager[Connection]:
        """One transaction. SQLite starts it at the first write, so write before reading what must not change."""
        return self._engine.begin()

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        with _migrating, self.writing() as connection:
            if connection.dialect.name == "sqlite":
                # Lets reads run beside a write. It is kept in the file, so losing a race to set it does no harm.
                with suppress(sqlite3.OperationalError):
                    connection.connection.execute("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "etl_lineage.db:migrations")
            if not inspect(connection).has_table("alembic_version"):
                metadata.create_all(connection, checkfirst=False)
                command.stamp(config, "head")
                return
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise FormatError(f"The database is from a newer release ({error}). Upgrade Lakedrop.") from None


def _address(url: str) -> URL:
    with suppress(ArgumentError, ValueError):
        address = make_url(url)
        if address.get_backend_name() in ("postgres", "postgresql"):
            return address.set(drivername="postgresql+psycopg")
        if address.get_backend_name() == "sqlite" and address.database not in (None, "", ":memory:"):
            return address
    raise SettingsError("The database URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE.")
