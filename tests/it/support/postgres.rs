//! A real PostgreSQL, which ends with its owner, however that ends. The benchmark uses it too.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use redis_layers::outbox::PostgresStore;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

const NOBODY: u32 = 65_534;

pub(crate) struct TestPostgres {
    supervisor: Child,
    directory: PathBuf,
    databases: AtomicU32,
}

impl TestPostgres {
    pub(crate) fn start(arguments: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap().keep();
        let mut shell = Command::new("sh");
        shell.args(["-c", include_str!("postgres.sh"), "sh"]);
        shell.arg(&directory).args(arguments).current_dir("/");
        // It refuses to run as root.
        if directory.metadata().unwrap().uid() == 0 {
            chown(&directory, Some(NOBODY), Some(NOBODY)).unwrap();
            shell.uid(NOBODY).gid(NOBODY);
        }
        // Ctrl-C must end only the owner, so that the shell is left to clean up.
        shell.process_group(0).stdin(Stdio::piped());
        let mut supervisor = shell.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(supervisor.stdout.take().unwrap())
            .lines()
            .next();
        let postgres = Self {
            supervisor,
            directory,
            databases: AtomicU32::new(0),
        };
        assert!(
            line.is_some(),
            "cannot start PostgreSQL (`scripts/dev test` installs it)"
        );
        postgres
    }

    /// The URL of a new database with the outbox's table.
    pub(crate) async fn database(&self) -> String {
        let url = |name: &str| {
            format!(
                "postgres://postgres@localhost/{name}?host={}",
                self.directory.display()
            )
        };
        let name = format!("test{}", self.databases.fetch_add(1, Relaxed));
        let create = format!("CREATE DATABASE {name}");
        for (database, sql) in [("postgres", create), (&name, PostgresStore::SCHEMA.into())] {
            let mut connection = PgConnection::connect(&url(database)).await.unwrap();
            let done = sqlx::raw_sql(AssertSqlSafe(sql))
                .execute(&mut connection)
                .await;
            done.unwrap();
        }
        url(&name)
    }
}

impl Drop for TestPostgres {
    fn drop(&mut self) {
        // Waiting closes stdin first.
        let _ = self.supervisor.wait();
    }
}
