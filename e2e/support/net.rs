//! Servers and clients on the test cluster's own network.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream, ToSocketAddrs},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use super::*;

/// The node's address. A server there plays a database outside the cluster.
pub const NODE: &str = "10.244.0.1";
const PATIENCE: Duration = Duration::from_secs(30);

/// Starts a server that greets with `name` and then echoes, and gives its port. A `!` makes it reset the connection.
pub fn database(name: &str) -> u16 {
    database_at(NODE, 0, name)
}

pub fn database_at(address: &str, port: u16, name: &str) -> u16 {
    counting_database(address, port, name).0
}

/// Also gives the number of connections that it has taken.
pub fn counting_database(address: &str, port: u16, name: &str) -> (u16, Arc<AtomicUsize>) {
    let count = Arc::new(AtomicUsize::new(0));
    let counted = count.clone();
    let listener = TcpListener::bind((address, port)).unwrap();
    let greeting = format!("{name}\n");
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            counted.fetch_add(1, SeqCst);
            let greeting = greeting.clone();
            std::thread::spawn(move || echo(stream, &greeting));
        }
    });
    (port, count)
}

fn echo(mut stream: TcpStream, greeting: &str) -> io::Result<()> {
    stream.write_all(greeting.as_bytes())?;
    let mut buffer = vec![0; 64 << 10];
    // Closing with unread data sends a reset.
    while stream.peek(&mut buffer[..1])? > 0 && buffer[0] != b'!' {
        let length = stream.read(&mut buffer)?;
        stream.write_all(&buffer[..length])?;
    }
    Ok(())
}

/// Gives the node one more address, from those that pods never get.
pub fn extra_address(last_byte: u8) -> String {
    let address = format!("10.244.0.{last_byte}");
    run(&format!("ip addr replace {address}/32 dev cni0")).ok();
    address
}

/// Sets or removes a name under `.test`, and waits until the cluster's DNS agrees. Its TTL is 1 s, unless it is
/// under `.ttl30.test` or `.ttl3600.test`.
pub fn set_host(name: &str, address: Option<&str>) {
    set_hosts(&[name.into()], address);
}

pub fn set_hosts(names: &[String], address: Option<&str>) {
    static FILE: Mutex<()> = Mutex::new(());
    {
        let _guard = FILE.lock();
        let path = cluster_dir().join("hosts");
        let old = std::fs::read_to_string(&path).unwrap();
        let kept = old.lines().filter(|line| !names.iter().any(|name| line.split(' ').nth(1) == Some(name)));
        let added = names.iter().filter_map(|name| Some(format!("{} {name}\n", address?)));
        let new: String = kept.map(|line| format!("{line}\n")).chain(added).collect();
        std::fs::write(path.with_extension("new"), new).unwrap();
        std::fs::rename(path.with_extension("new"), path).unwrap();
    }
    // Each zone reads the file by itself.
    let by_zone = HashMap::<_, _>::from_iter(names.iter().map(|name| (name.rsplit('.').nth(1), name)));
    for name in by_zone.values() {
        eventually("DNS change", || {
            ensure(run(&format!("busybox nslookup {name} {NODE}")).stdout, |answer| match address {
                Some(address) => answer.contains(&format!("Address: {address}\n")),
                None => !answer.contains("Name:"),
            })
        });
    }
}

pub struct Connection {
    stream: BufReader<TcpStream>,
    pub greeting: String,
}

impl Connection {
    pub fn open(address: &str) -> io::Result<Self> {
        Self::greeted_within(PATIENCE, address)
    }

    fn greeted_within(patience: Duration, address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address.to_socket_addrs()?.next().unwrap(), Duration::from_secs(10))?;
        stream.set_read_timeout(Some(patience))?;
        let mut connection = Self { stream: BufReader::new(stream), greeting: String::new() };
        connection.greeting = connection.line()?;
        connection.stream.get_ref().set_read_timeout(Some(PATIENCE))?;
        Ok(connection)
    }

    pub fn say(&mut self, line: &str) -> io::Result<String> {
        self.stream.get_mut().write_all(format!("{line}\n").as_bytes())?;
        self.line()
    }

    pub fn is_open(&mut self) -> bool {
        self.say("ping").is_ok_and(|echo| echo == "ping")
    }

    #[track_caller]
    pub fn closes_within(&mut self, seconds: u64) {
        within(seconds, "close", || ensure(self.is_open(), |open| !open));
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        match self.stream.read_line(&mut line)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(line.trim_end().into()),
        }
    }
}

/// Whether a new connection to `address` reaches the database called `name`.
pub fn reaches(address: &str, name: &str) -> Result<(), String> {
    ensure(Connection::open(address).map_err(|error| error.to_string())?.greeting, |greeting| greeting == name)
        .map(drop)
}

/// The greeting that a client gets, which is empty if it is refused. `prefix` is a command that runs it elsewhere.
pub fn greeting_from(prefix: &str, address: &str) -> String {
    run(&format!("{prefix} busybox nc -w 3 {}", address.replace(':', " "))).stdout.trim().into()
}

/// A machine outside the cluster, in a network namespace on a link of its own to the node.
pub struct Outsider {
    process: Background,
    pub address: String,
}

impl Outsider {
    /// Its address is 10.245.NETWORK.2.
    pub fn new(network: u8) -> Self {
        let mut process = Background::start("unshare --net sh -c 'echo unshared && exec sleep 3600'");
        process.line_with("unshared");
        let outsider = Self { process, address: format!("10.245.{network}.2") };
        let (link, gateway) = (format!("out{network}-{}", outsider.process.child.id()), format!("10.245.{network}.1"));
        run(&format!("ip link add {link} type veth peer name eth0 netns {}", outsider.process.child.id())).ok();
        run(&format!("sh -c 'ip addr add {gateway}/24 dev {link} && ip link set {link} up'")).ok();
        let set_up = format!(
            "ip addr add {}/24 dev eth0 && ip link set eth0 up && ip route add default via {gateway}",
            outsider.address
        );
        run(&format!("{} sh -c '{set_up}'", outsider.prefix())).ok();
        outsider
    }

    pub fn prefix(&self) -> String {
        format!("nsenter --net --target {}", self.process.child.id())
    }
}

/// A running `kubectl port-forward` or `tollgate connect`.
pub struct Forward {
    pub process: Background,
    pub address: String,
}

impl Forward {
    pub fn start(line: &str) -> Self {
        Self::of(Background::start(line))
    }

    pub fn of(mut process: Background) -> Self {
        let address = process.line_with("127.0.0.1:").split(' ').find(|word| word.starts_with("127.")).unwrap().into();
        Self { process, address }
    }

    #[track_caller]
    pub fn connect(&self) -> Connection {
        // Longer than `tollgate connect` waits for a pod.
        Connection::greeted_within(Duration::from_secs(130), &self.address).unwrap()
    }
}

/// Sends one HTTP/1.1 request, and gives the status and the body.
pub fn http(mut stream: impl Read + Write, head: &str, body: &[u8]) -> io::Result<(u16, String)> {
    // A server may answer and close before it has the whole body.
    let _ = stream
        .write_all(format!("{head}\r\nConnection: close\r\n\r\n").as_bytes())
        .and_then(|()| stream.write_all(body));
    let mut response = Vec::new();
    let read = stream.read_to_end(&mut response);
    let response = String::from_utf8_lossy(&response);
    let (head, body) =
        response.split_once("\r\n\r\n").ok_or_else(|| read.err().unwrap_or(io::ErrorKind::UnexpectedEof.into()))?;
    Ok((head[9..12].parse().unwrap(), body.into()))
}

pub fn tcp(address: &str, port: u16) -> io::Result<TcpStream> {
    let stream =
        TcpStream::connect_timeout(&(address, port).to_socket_addrs()?.next().unwrap(), Duration::from_secs(10))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

pub fn get(address: &str, port: u16, path: &str) -> io::Result<(u16, String)> {
    http(tcp(address, port)?, &format!("GET {path} HTTP/1.1\r\nHost: test"), b"")
}

/// An iptables rule in the cluster's network, for as long as this lives.
pub struct Firewall(String);

impl Firewall {
    pub fn add(rule: &str) -> Self {
        run(&format!("iptables -w -I {rule}")).ok();
        Self(rule.into())
    }

    /// Matches the DNS queries from `address`. The action may be empty, or more matches.
    pub fn on_dns_from(address: &str, action: &str) -> Self {
        static RULES: AtomicUsize = AtomicUsize::new(0);
        let id = format!("dns-{}-{}-", std::process::id(), RULES.fetch_add(1, SeqCst));
        Self::add(&format!("INPUT -s {address} -p udp --dport 53 {action} -m comment --comment {id}"))
    }

    /// How many packets a rule made by `on_dns_from` has matched.
    pub fn packets(&self) -> u64 {
        let id = self.0.rsplit(' ').next().unwrap();
        let rules = run("iptables -w -nvxL INPUT").ok();
        rules.lines().find(|line| line.contains(id)).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }
}

impl Drop for Firewall {
    fn drop(&mut self) {
        run(&format!("iptables -w -D {}", self.0));
    }
}
