//! Small HTTP servers: proxies, TLS front ends, webhooks and an OIDC issuer.

use std::{
    io::{self, Read, Write},
    net::TcpStream,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use super::{laptop::api_server, relay::*, *};

/// A proxy that leads only to the API server, by CONNECT or SOCKS5. It counts the connections that it carries.
pub fn forward_proxy(uses: Arc<AtomicUsize>) -> String {
    serve(move |mut client| {
        let mut first = [0];
        client.peek(&mut first)?;
        if first == [5] {
            let mut message = [0; 64];
            for reply in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
                assert_ne!(client.read(&mut message)?, 0);
                client.write_all(reply)?;
            }
        } else {
            read_head(&mut client)?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        }
        uses.fetch_add(1, SeqCst);
        join(client, TcpStream::connect(api_server())?)
    })
}

/// Serves one request on each connection with a self-signed CA certificate. Gives its URL and the certificate.
pub fn https(
    host: &str,
    is_ca: bool,
    answer: impl Fn(&str, &str) -> io::Result<String> + Send + Sync + 'static,
) -> (String, String) {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new([host.into()]).unwrap();
    if is_ca {
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    }
    let certificate = params.self_signed(&key).unwrap();
    #[allow(deprecated)]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![certificate.der().clone()], key.into()).unwrap());
    let address = serve_at(host, move |client| {
        let url = format!("https://{}", client.local_addr()?);
        let mut tls = rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), client);
        let request = read_request(&mut tls)?;
        tls.write_all(answer(&url, &request)?.as_bytes())?;
        tls.conn.send_close_notify();
        tls.flush()
    });
    (format!("https://{address}"), certificate.pem())
}

pub fn read_request(stream: &mut impl Read) -> io::Result<String> {
    let head = read_head(stream)?;
    let length = header(&head, "content-length").and_then(|length| length.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;
    Ok(head + &String::from_utf8_lossy(&body))
}

pub fn header<'a>(request: &'a str, name: &str) -> Option<&'a str> {
    request
        .lines()
        .filter_map(|line| line.split_once(": "))
        .find(|(found, _)| found.eq_ignore_ascii_case(name))
        .map(|(_, value)| value)
}

pub fn body(request: &str) -> &str {
    request.split_once("\r\n\r\n").unwrap().1
}

pub fn response(status: &str, body: &Value) -> String {
    let body = body.to_string();
    let headers = format!("Content-Type: application/json\r\nConnection: close\r\nContent-Length: {}", body.len());
    format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}")
}

/// Passes a GET on to `kubectl proxy`.
pub fn pass_on(upstream: &str, head: &str) -> io::Result<String> {
    let mut server = TcpStream::connect(upstream)?;
    write!(server, "GET {} HTTP/1.0\r\nHost: localhost\r\n\r\n", head.split(' ').nth(1).unwrap())?;
    io::read_to_string(server)
}

/// An OIDC issuer that gives `token` once for each of the refresh tokens r0, r1 and so on, and counts them.
pub fn issuer(token: String, refreshes: Arc<AtomicUsize>) -> (String, String) {
    https("127.0.0.1", false, move |url, request| {
        if request.starts_with("GET /.well-known/openid-configuration ") {
            return Ok(response("200 OK", &json!({"token_endpoint": format!("{url}/token")})));
        }
        let is_current = |count: usize| request.contains(&format!("refresh_token=r{count}")).then_some(count + 1);
        Ok(match refreshes.fetch_update(SeqCst, SeqCst, is_current) {
            Ok(used) => {
                let next = format!("r{}", used + 1);
                response(
                    "200 OK",
                    &json!({"id_token": token, "refresh_token": next, "access_token": "a", "token_type": "Bearer"}),
                )
            }
            Err(_) => response("400 Bad Request", &json!({"error": "invalid_grant"})),
        })
    })
}
