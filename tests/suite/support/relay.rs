//! A loopback server that passes every connection on to one loopback address, whatever it is asked
//! for: as a proxy, as the TLS end of a server, or as both.

use std::{
    io,
    sync::{Arc, Mutex},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::{ServerConfig, crypto::ring, pki_types::PrivateKeyDer};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    runtime::Runtime,
};
use tokio_rustls::TlsAcceptor;

pub struct Relay {
    pub host: String,
    /// What each client has sent to the proxy.
    requests: Arc<Mutex<Vec<String>>>,
    _runtime: Runtime,
}

#[derive(Clone, Copy)]
pub enum Protocol {
    Direct,
    HttpProxy,
    Socks,
}

pub struct ServerCertificate {
    /// The PEM that a client has to trust.
    pub authority: String,
    acceptor: TlsAcceptor,
}

impl ServerCertificate {
    /// As `openssl req -x509` makes it: it is its own CA.
    pub fn self_signed(name: &str) -> Self {
        let key = KeyPair::generate().unwrap();
        let certificate = authority(vec![name.into()]).self_signed(&key).unwrap();
        Self::new(certificate.pem(), &certificate, &key)
    }

    pub fn from_a_ca(names: &[&str]) -> Self {
        let ca = CertifiedIssuer::self_signed(authority(Vec::new()), KeyPair::generate().unwrap())
            .unwrap();
        let (key, names) = (KeyPair::generate().unwrap(), names.iter().map(ToString::to_string));
        let params = CertificateParams::new(names.collect::<Vec<_>>()).unwrap();
        Self::new(ca.pem(), &params.signed_by(&key, &ca).unwrap(), &key)
    }

    fn new(authority: String, certificate: &rcgen::Certificate, key: &KeyPair) -> Self {
        #[expect(deprecated, reason = "only because it has no post-quantum key exchange")]
        let builder = ServerConfig::builder_with_provider(ring::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
        let config = builder.with_single_cert(vec![certificate.der().clone()], key).unwrap();
        Self { authority, acceptor: Arc::new(config).into() }
    }
}

fn authority(names: Vec<String>) -> CertificateParams {
    let mut params = CertificateParams::new(names).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "relay CA");
    params
}

impl Relay {
    pub fn start(protocol: Protocol, tls: Option<&ServerCertificate>, target: &str) -> Self {
        assert!(target.starts_with("127."), "{target}");
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let shared = (requests.clone(), tls.map(|it| it.acceptor.clone()), target.to_owned());
        runtime.spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (requests, tls, target) = shared.clone();
                tokio::spawn(async move {
                    let request = protocol.answer(&mut client).await?;
                    requests.lock().unwrap().push(String::from_utf8_lossy(&request).into());
                    let mut server = TcpStream::connect(target).await?;
                    match tls {
                        Some(tls) => {
                            copy_bidirectional(&mut tls.accept(client).await?, &mut server).await
                        }
                        None => copy_bidirectional(&mut client, &mut server).await,
                    }
                });
            }
        });
        Self { host, requests, _runtime: runtime }
    }

    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

impl Protocol {
    async fn answer(self, client: &mut TcpStream) -> io::Result<Vec<u8>> {
        let mut request = Vec::with_capacity(1024);
        match self {
            Self::Direct => {}
            Self::HttpProxy => {
                while !request.ends_with(b"\r\n\r\n") {
                    request.push(client.read_u8().await?);
                }
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            }
            Self::Socks => {
                for answer in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
                    client.read_buf(&mut request).await?;
                    client.write_all(answer).await?;
                }
            }
        }
        Ok(request)
    }
}
