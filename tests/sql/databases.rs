//! A server with two counters, which start at 0.

use sqlx::pool::PoolOptions;
use sqlx::{Connection, Executor, MySql, Pool, Postgres};

use crate::support::daemon::Daemon;
use crate::support::eventually;

const TABLE: &str = "CREATE TABLE counters (id integer PRIMARY KEY, n integer NOT NULL);
    INSERT INTO counters VALUES (1, 0), (2, 0)";

pub const ADD: &str = "UPDATE counters SET n = n + 1 WHERE id = 1";
pub const ADD_TO_SECOND: &str = "UPDATE counters SET n = n + 1 WHERE id = 2";

pub struct Server<D: sqlx::Database> {
    /// For the test's own statements.
    pub pool: Pool<D>,
    pub daemon: Daemon,
    url: fn(u16) -> String,
}

impl<D: sqlx::Database> Server<D> {
    async fn ready(daemon: Daemon, url: fn(u16) -> String) -> Self {
        let direct = url(daemon.port);
        eventually("the database answers", async || D::Connection::connect(&direct).await.is_ok())
            .await;
        Self { pool: Pool::connect_lazy(&direct).unwrap(), daemon, url }
    }

    pub fn url(&self) -> String {
        (self.url)(self.daemon.port)
    }

    /// A pool of one connection, to this port.
    pub async fn single(&self, port: u16) -> Pool<D> {
        PoolOptions::new().max_connections(1).connect(&(self.url)(port)).await.unwrap()
    }
}

macro_rules! statements {
    ($($database:ty),*) => {$(
        impl Server<$database> {
            pub async fn run(&self, statements: &'static str) {
                self.pool.execute(statements).await.unwrap();
            }

            pub async fn counters(&self) -> Vec<i32> {
                sqlx::query_scalar("SELECT n FROM counters ORDER BY id").fetch_all(&self.pool).await.unwrap()
            }
        }
    )*};
}
statements!(Postgres, MySql);

pub async fn postgres() -> Server<Postgres> {
    let mut daemon = Daemon::new("QUIT");
    daemon.prepare("initdb", "-D data -U postgres -A trust --no-sync");
    let (port, folder) = (daemon.port, daemon.folder().display());
    let arguments =
        format!("-D data -F -h 127.0.0.1 -p {port} -k {folder} -c deadlock_timeout=20ms");
    daemon.start("postgres", &arguments);
    let server = Server::<Postgres>::ready(daemon, |port| {
        format!("postgres://postgres@127.0.0.1:{port}/postgres")
    })
    .await;
    server.run(TABLE).await;
    server
}

impl Server<Postgres> {
    /// PgBouncer in transaction mode, with this further setting, and a pool that goes through it.
    pub async fn behind_pgbouncer(&self, setting: &str) -> (Daemon, Pool<Postgres>) {
        let mut daemon = Daemon::new("KILL");
        let (port, upstream) = (daemon.port, self.daemon.port);
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={upstream} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\n\
             ignore_startup_parameters = extra_float_digits\n{setting}\n"
        );
        std::fs::write(daemon.folder().join("pgbouncer.ini"), settings).unwrap();
        daemon.start("pgbouncer", "pgbouncer.ini");
        let Server { daemon, pool, .. } = Self::ready(daemon, self.url).await;
        (daemon, pool)
    }
}

/// Without accounts, it needs none of the tables that take seconds to install.
pub async fn mariadb() -> Server<MySql> {
    let daemon = Daemon::new("KILL");
    daemon.prepare("mkdir", "test");
    start_mariadb(daemon, "--skip-grant-tables").await
}

pub async fn mariadb_with_accounts() -> Server<MySql> {
    let daemon = Daemon::new("KILL");
    let arguments = format!(
        "--no-defaults --datadir={} --auth-root-authentication-method=normal --innodb-log-file-size=8M",
        daemon.folder().display()
    );
    daemon.prepare("mariadb-install-db", &arguments);
    start_mariadb(daemon, "").await
}

async fn start_mariadb(mut daemon: Daemon, more: &str) -> Server<MySql> {
    let (port, folder) = (daemon.port, daemon.folder().display());
    let arguments = format!(
        "--no-defaults --datadir={folder} --tmpdir={folder} --socket={folder}/socket --bind-address=127.0.0.1 \
         --port={port} {more} --innodb-log-file-size=8M --innodb-flush-log-at-trx-commit=2 \
         --innodb-use-native-aio=0 --secure-file-priv={folder}"
    );
    daemon.start("mariadbd", &arguments);
    let server =
        Server::<MySql>::ready(daemon, |port| format!("mysql://root@127.0.0.1:{port}/test")).await;
    server.run(TABLE).await;
    server
}

/// The tests that use it have `oracle_mysql::` in their names, so that a filter can leave them out.
pub async fn oracle_mysql() -> Server<MySql> {
    // The `mysqld` on the path may be MariaDB's.
    let installed = concat!(env!("CARGO_MANIFEST_DIR"), "/target/mysql/bin/mysqld");
    let program = std::env::var("MYSQLD").unwrap_or_else(|_| installed.into());
    let mut daemon = Daemon::new("KILL").run_by_this_user();
    let (port, folder) = (daemon.port, daemon.folder().display());
    let common = format!(
        "--no-defaults --user=root --datadir={folder}/data --tmpdir={folder} --skip-log-bin \
         --secure-file-priv={folder} --performance-schema=OFF --auto-generate-certs=OFF \
         --innodb-redo-log-capacity=32M --innodb-flush-method=nosync --innodb-doublewrite=OFF \
         --innodb-use-native-aio=0"
    );
    let arguments = format!(
        "{common} --socket={folder}/socket --bind-address=127.0.0.1 --port={port} --mysqlx=OFF \
         --init-file={folder}/init.sql"
    );
    std::fs::write(daemon.folder().join("init.sql"), "CREATE DATABASE IF NOT EXISTS test;")
        .unwrap();
    daemon.prepare(&program, &format!("{common} --initialize-insecure"));
    daemon.start(&program, &arguments);
    let server =
        Server::<MySql>::ready(daemon, |port| format!("mysql://root@127.0.0.1:{port}/test")).await;
    server.run(TABLE).await;
    server
}
