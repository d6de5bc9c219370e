//! tiberius, which has no pool of its own.

use std::fmt;
use std::sync::Arc;

use futures_io::{AsyncRead, AsyncWrite};
use parking_lot::Mutex;
use tiberius::error::Error;
use tiberius::{Client, Config};

use super::progress::Progress;
use super::transaction::{Begin, Body, Connection, Transaction, Work, work};

/// How many connections wait for the next transaction.
const MOST_IDLE: usize = 16;

type Connect<S> = dyn Fn() -> Work<'static, Client<S>, Error> + Send + Sync;

/// Connections to SQL Server or Azure SQL, for [`Policy::transact`](crate::Policy::transact).
///
/// ```
/// # use tokio::net::TcpStream;
/// # use tokio_util::compat::TokioAsyncWriteCompatExt;
/// # let config = tiberius::Config::new();
/// let server = tower_policy::sql::SqlServer::with_config(config, |config| async move {
///     let stream = TcpStream::connect(config.get_addr()).await?;
///     tiberius::Client::connect(config, stream.compat_write()).await
/// });
/// ```
///
/// Clones share up to 16 idle connections. Limit the busy ones with a bulkhead.
pub struct SqlServer<S: AsyncRead + AsyncWrite + Unpin + Send> {
    connect: Arc<Connect<S>>,
    idle: Arc<Mutex<Vec<Client<S>>>>,
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> SqlServer<S> {
    /// Calls `connect` with `config` whenever an attempt finds no idle connection. If the server
    /// redirects the login, as Azure's gateway does, it calls it again with the new address.
    pub fn with_config<Fut>(
        config: Config,
        connect: impl Fn(Config) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Client<S>, Error>> + Send + 'static,
        S: 'static,
    {
        let connect = Arc::new(connect);
        Self::new(move || {
            let (mut config, connect) = (config.clone(), connect.clone());
            async move {
                let (host, port) = match connect(config.clone()).await {
                    Err(Error::Routing { host, port }) => (host, port),
                    connected => return connected,
                };
                // The name of an instance may follow the host's.
                config.host(host.split('\\').next().unwrap_or_default());
                config.port(port);
                connect(config).await
            }
        })
    }

    /// Calls `connect` whenever an attempt finds no idle connection. It cannot be told of a
    /// redirect, so for Azure use [`with_config`](Self::with_config).
    pub fn new<Fut>(connect: impl Fn() -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<Client<S>, Error>> + Send + 'static,
    {
        Self { connect: Arc::new(move || Box::pin(connect())), idle: Arc::default() }
    }

    async fn begin(&self) -> Result<Client<S>, Error> {
        let idle = self.idle.lock().pop();
        if let Some(mut client) = idle {
            if client.begin_transaction().await.is_ok() {
                return Ok(client);
            }
            // After a failover, all of them are dead.
            self.idle.lock().clear();
        }
        let mut client = (self.connect)().await?;
        client.begin_transaction().await?;
        Ok(client)
    }

    fn keep(&self, client: Client<S>) {
        let mut idle = self.idle.lock();
        if idle.len() < MOST_IDLE {
            idle.push(client);
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Connection for Client<S> {
    type Error = Error;
    type StatementError = Error;

    fn misuse(message: &'static str) -> Error {
        Error::Protocol(message.into())
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Begin for &SqlServer<S> {
    type Connection = Client<S>;
    type Error = Error;

    async fn run<'env, F, T: Send, E: From<Error> + Send>(
        &mut self,
        body: &mut F,
        progress: &Progress<'_, E>,
    ) -> Result<T, E>
    where
        F: for<'c> Body<Transaction<'c, 'env, Client<S>>, Result<T, E>> + Send,
    {
        let mut client = progress.note(self.begin().await)?;
        let ready = work(&mut client, body)
            .await
            .and_then(|value| Ok((value, progress.may_commit::<Client<S>>()?)));
        let (result, is_clean) = match ready {
            Ok((value, announced)) => {
                let committed = progress.commit(announced, client.commit_transaction()).await;
                let is_clean = committed.is_ok();
                (committed.map(|()| value).map_err(E::from), is_clean)
            }
            Err(error) => (Err(error), progress.note(client.rollback_transaction().await).is_ok()),
        };
        if progress.may_be_read_only(&result) {
            // After a failover, the idle connections lead to the old primary too.
            self.idle.lock().clear();
        } else if is_clean {
            self.keep(client);
        }
        result
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Clone for SqlServer<S> {
    fn clone(&self) -> Self {
        Self { connect: self.connect.clone(), idle: self.idle.clone() }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> fmt::Debug for SqlServer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlServer").field("idle", &self.idle.lock().len()).finish_non_exhaustive()
    }
}
