//! A TCP relay on loopback that plays the network between a laptop and a server.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    time::{Duration, Instant},
};

#[derive(Clone, Copy, Default)]
pub struct Link {
    pub round_trip: Duration,
    /// Cuts a connection on which the client has been silent for this long.
    pub idle_limit: Option<Duration>,
}

pub struct Relay {
    pub address: String,
    freezes: Arc<AtomicUsize>,
}

/// Serves each connection to a new loopback port on a thread, and gives the address.
pub fn serve(handle: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> String {
    serve_at("127.0.0.1", handle)
}

pub fn serve_at(host: &str, handle: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind((host, 0)).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let handle = Arc::new(handle);
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let handle = handle.clone();
            std::thread::spawn(move || handle(client));
        }
    });
    address
}

/// Reads the head of an HTTP request, and no further.
pub fn read_head(stream: &mut impl Read) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(0);
        let last = head.len() - 1;
        stream.read_exact(&mut head[last..])?;
    }
    Ok(String::from_utf8_lossy(&head).into())
}

pub fn join(client: TcpStream, server: TcpStream) -> io::Result<()> {
    join_over(Link::default(), client, server, &|| false)
}

fn join_over(
    link: Link,
    client: TcpStream,
    server: TcpStream,
    is_frozen: &(dyn Fn() -> bool + Sync),
) -> io::Result<()> {
    client.set_read_timeout(link.idle_limit)?;
    let client = &client;
    let server = &server;
    std::thread::scope(|scope| {
        for (mut from, mut to) in [(client, server), (server, client)] {
            // Enough to be under way at once that the delay does not limit the rate.
            let (sender, chunks) = mpsc::sync_channel::<(Instant, Vec<u8>)>(1024);
            scope.spawn(move || {
                let mut buffer = vec![0; 64 << 10];
                while let Ok(length @ 1..) = from.read(&mut buffer)
                    && sender.send((Instant::now() + link.round_trip / 2, buffer[..length].into())).is_ok()
                {
                }
            });
            scope.spawn(move || {
                let _ = to.set_nodelay(true);
                let _ = chunks.iter().filter(|_| !is_frozen()).try_for_each(|(due, bytes)| {
                    std::thread::sleep(due - Instant::now());
                    to.write_all(&bytes)
                });
                if !is_frozen() {
                    let _ = to.shutdown(Shutdown::Both);
                }
            });
        }
    });
    Ok(())
}

impl Relay {
    pub fn to(server: &str, link: Link) -> Self {
        let freezes = Arc::new(AtomicUsize::new(0));
        let server = server.to_string();
        let count = freezes.clone();
        let address = serve(move |client| {
            let before = count.load(SeqCst);
            // The TCP handshake.
            std::thread::sleep(link.round_trip);
            join_over(link, client, TcpStream::connect(&server)?, &|| count.load(SeqCst) > before)
        });
        Self { address, freezes }
    }

    /// The open connections carry nothing from now on, as after a laptop's sleep. New ones work.
    pub fn freeze(&self) {
        self.freezes.fetch_add(1, SeqCst);
    }
}
