//! A webhook that does nothing, on Tollgate's own server.

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    http::{HeaderName, header::CONTENT_TYPE},
    routing::post,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::http::{Server, Shutdown};

pub const PORT: u16 = 9445;

#[derive(serde::Deserialize)]
struct Review {
    request: Request,
}

#[derive(serde::Deserialize)]
struct Request {
    uid: String,
}

async fn allow(review: Bytes) -> ([(HeaderName, &'static str); 1], String) {
    let uid = serde_json::from_slice::<Review>(&review).unwrap().request.uid;
    let answer = format!(
        r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{{"uid":"{uid}","allowed":true}}}}"#
    );
    ([(CONTENT_TYPE, "application/json")], answer)
}

/// Its one route finds the uid, as the API server requires, and allows the request.
#[tokio::main]
pub async fn serve(directory: &str) {
    let chain = vec![CertificateDer::from_pem_file(format!("{directory}/tls.crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(format!("{directory}/tls.key")).unwrap();
    #[allow(deprecated)]
    let tls = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap();
    let router = Router::new().route("/allow", post(allow));
    let listener = tokio::net::TcpListener::bind(("0.0.0.0", PORT)).await.unwrap();
    let server =
        Server { router, tls: Some(Arc::new(tls).into()), shutdown: Shutdown::default(), uses_file_reserve: false };
    tokio::spawn(server.run(listener)).await.unwrap();
}
