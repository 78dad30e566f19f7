//! Sets OpenSSL up for a connection to Postgres.

use std::path::Path;
use std::sync::Mutex;

use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{
    SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode, SslVersion,
};
use openssl::x509::store::{X509Lookup, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use postgres_openssl::{MakeTlsConnector, set_postgresql_alpn};

use crate::config::libpq::{Roots, SslMode, Target, TlsSettings};
use crate::model::sync::lock;

/// Keeps the last connector until its files change, since OpenSSL parses every public CA to make one.
#[derive(Default)]
pub struct Connectors(Mutex<Option<(TlsSettings, blake3::Hash, SslConnector)>>);

impl Connectors {
    /// The error names the file at fault.
    pub fn get(&self, target: &Target) -> Result<MakeTlsConnector, String> {
        let settings = &target.tls;
        let contents = digest_files(&target.tls)?;
        let mut last = lock(&self.0);
        let connector = match &*last {
            Some((made_for, made_from, connector))
                if (made_for, *made_from) == (settings, contents) =>
            {
                connector
            }
            _ => {
                &last
                    .insert((settings.clone(), contents, build(settings)?))
                    .2
            }
        };
        let mut connector = MakeTlsConnector::new(connector.clone());
        let checks_name = target.ssl_mode == SslMode::VerifyFull;
        let sends_name = settings.sends_name;
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(checks_name);
            connection.set_use_server_name_indication(sends_name);
            Ok(())
        });
        Ok(connector)
    }
}

fn digest_files(settings: &TlsSettings) -> Result<blake3::Hash, String> {
    let roots = if let Roots::File(path) = &settings.roots {
        Some(path)
    } else {
        None
    };
    let (certificate, key) = settings
        .identity
        .as_ref()
        .map(|(certificate, key)| (certificate, key))
        .unzip();
    let listed = settings
        .revocation_folder
        .iter()
        .flat_map(std::fs::read_dir)
        .flatten()
        .flatten();
    let listed: Vec<_> = listed
        .map(|entry| entry.path())
        .filter(|path| path.is_file())
        .collect();
    let mut digest = blake3::Hasher::new();
    for path in [roots, certificate, key, settings.revocation_file.as_ref()]
        .into_iter()
        .flatten()
        .chain(&listed)
    {
        digest.update(&read(path)?);
    }
    Ok(digest.finalize())
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    use std::io::Read;
    let mut bytes = Vec::new();
    // The limit only ends the reading of something that is no file.
    let read =
        std::fs::File::open(path).and_then(|file| file.take(64 << 20).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| {
        format!(
            "cannot read {}, which TLS to Postgres needs: {error}",
            path.display()
        )
    })
}

fn build(settings: &TlsSettings) -> Result<SslConnector, String> {
    let mut builder =
        begin(settings.versions).map_err(|error| format!("cannot set up TLS: {error}"))?;
    match &settings.roots {
        // As in libpq, a root certificate is what turns the check on, in every mode.
        Roots::Nothing => builder.set_verify(SslVerifyMode::NONE),
        Roots::System => {}
        Roots::File(path) => {
            // A private CA replaces the public ones.
            let empty = X509StoreBuilder::new().map_err(unusable("sslrootcert", path))?;
            builder.set_cert_store(empty.build());
            builder
                .set_ca_file(path)
                .map_err(unusable("sslrootcert", path))?;
        }
    }
    let store = builder.cert_store_mut();
    let every_link = X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL;
    if let Some(path) = &settings.revocation_file {
        let loaded = store
            .add_lookup(X509Lookup::file())
            .and_then(|files| files.load_crl_file(path, SslFiletype::PEM));
        loaded
            .and_then(|_| store.set_flags(every_link))
            .map_err(unusable("sslcrl", path))?;
    }
    if let Some(path) = &settings.revocation_folder {
        let name = path.to_string_lossy();
        let added = store
            .add_lookup(X509Lookup::hash_dir())
            .and_then(|folders| folders.add_dir(&name, SslFiletype::PEM));
        added
            .and_then(|()| store.set_flags(every_link))
            .map_err(unusable("sslcrldir", path))?;
    }
    if let Some((certificate, key)) = &settings.identity {
        builder
            .set_certificate_chain_file(certificate)
            .map_err(unusable("sslcert", certificate))?;
        let bytes = read(key)?;
        // With a passphrase, even an empty one, OpenSSL never asks for one on the terminal.
        PKey::private_key_from_pem_passphrase(&bytes, settings.key_password.as_bytes())
            .or_else(|error| PKey::private_key_from_der(&bytes).map_err(|_| error))
            .and_then(|key| builder.set_private_key(&key))
            .and_then(|()| builder.check_private_key())
            .map_err(unusable("sslkey", key))?;
    }
    Ok(builder.build())
}

fn begin((lowest, highest): (u8, u8)) -> Result<SslConnectorBuilder, ErrorStack> {
    let versions = [
        SslVersion::TLS1,
        SslVersion::TLS1_1,
        SslVersion::TLS1_2,
        SslVersion::TLS1_3,
    ];
    let mut builder = SslConnector::builder(SslMethod::tls_client())?;
    builder.set_min_proto_version(versions.get(usize::from(lowest)).copied())?;
    builder.set_max_proto_version(versions.get(usize::from(highest)).copied())?;
    set_postgresql_alpn(&mut builder)?;
    Ok(builder)
}

fn unusable(keyword: &str, path: &Path) -> impl FnOnce(ErrorStack) -> String {
    move |stack| {
        let reason = stack
            .errors()
            .iter()
            .find_map(|error| error.reason())
            .unwrap_or("OpenSSL refuses it");
        format!("cannot use {} as {keyword}: {reason}", path.display())
    }
}
