//! The connections that `connect` carries, and what is left to do about them once its command has exited.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::{client::local::Client, platform::client_socket::SocketState};

/// How long to wait for a connection that another program may be holding open.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Connections {
    tasks: TaskTracker,
    clients: Arc<Mutex<HashSet<Client>>>,
    pub remains: Mutex<Remains>,
}

#[derive(Default)]
pub struct Remains {
    /// Whether a client has closed, and what it sent last may not have arrived.
    pub has_lost_upload: bool,
    /// What to say of the last connection, if its client gave up before any reply.
    pub unanswered: Option<String>,
}

impl Connections {
    pub fn spawn(&self, client: Client, task: impl Future<Output = ()> + Send + 'static) {
        let clients = self.clients.clone();
        clients.lock().insert(client);
        self.tasks.spawn(async move {
            task.await;
            clients.lock().remove(&client);
        });
    }

    /// Waits until what the clients sent last is delivered, and the causes of their failures are told.
    pub async fn finish(&self) -> Remains {
        self.tasks.close();
        let is_delivering = || self.clients.lock().iter().any(|client| client.state() == SocketState::Closed);
        while timeout(PATIENCE, self.tasks.wait()).await.is_err() && is_delivering() {}
        std::mem::take(&mut self.remains.lock())
    }
}
