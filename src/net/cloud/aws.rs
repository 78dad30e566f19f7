//! Signs for AWS, as whichever identity the environment gives.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningInstructions, SigningSettings,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqsign::ProvideCredential;
use reqsign::aws::{AssumeRoleWithWebIdentityCredentialProvider, DefaultCredentialProvider};

use super::{Issued, Service, complaint, variable};

/// The most that RDS and MSK allow.
const LIFETIME: Duration = Duration::from_secs(900);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');
const NO_CREDENTIALS: &str = "AWS gives it no credentials; give its service account a role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";

struct Signer<'a> {
    credentials: Credentials,
    region: &'a str,
    time: SystemTime,
}

/// The error quotes no secret.
pub async fn sign(
    request: &mut reqwest::Request,
    service: &str,
    region: &str,
) -> Result<(), String> {
    let signer = Signer::new(region).await?;
    let body = request
        .body()
        .and_then(reqwest::Body::as_bytes)
        .unwrap_or_default();
    let headers = request.headers().iter();
    let headers = headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let signable = SignableRequest::new(
        request.method().as_str(),
        request.url().as_str(),
        headers,
        SignableBody::Bytes(body),
    );
    let instructions = signer.sign(
        signable.map_err(complaint)?,
        service,
        SigningSettings::default(),
    )?;
    for header in instructions.into_parts().0 {
        request
            .headers_mut()
            .insert(header.name(), header.value().parse().map_err(complaint)?);
    }
    Ok(())
}

pub async fn token(service: &Service) -> Result<Issued, String> {
    let (Service::Kafka(host) | Service::Postgres { host, .. }) = service;
    let region = region_in(host).map(String::from).or(variable("AWS_REGION"));
    let region = region.ok_or("the server's name has no region; set AWS_REGION")?;
    Signer::new(&region).await?.token(service)
}

impl<'a> Signer<'a> {
    async fn new(region: &'a str) -> Result<Self, String> {
        let context = reqsign::default_context();
        let has_role = variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_some()
            && variable("AWS_ACCESS_KEY_ID").is_none();
        // The usual search would pass over a role that is refused, and go on as the node's identity.
        let found = if has_role {
            let role =
                AssumeRoleWithWebIdentityCredentialProvider::new().with_region(region.to_owned());
            role.with_regional_sts_endpoint()
                .provide_credential(&context)
                .await
        } else {
            DefaultCredentialProvider::new()
                .provide_credential(&context)
                .await
        };
        let found = found.map_err(complaint)?.ok_or(NO_CREDENTIALS)?;
        let expiry = found.expires_in.map(|expiry| expiry.as_system_time());
        Ok(Self {
            credentials: Credentials::new(
                &found.access_key_id,
                &found.secret_access_key,
                found.session_token.clone(),
                expiry,
                "environment",
            ),
            region,
            time: SystemTime::now(),
        })
    }

    /// It is a signed address, which stops working with the credentials that have signed it.
    fn token(&self, service: &Service) -> Result<Issued, String> {
        let token = match service {
            Service::Postgres { host, port, user } => {
                let address = format!("{host}:{port}/?Action=connect&DBUser={}", encoded(user));
                self.presign(address, "rds-db")?
            }
            Service::Kafka(_) => {
                let address = format!(
                    "kafka.{}.amazonaws.com/?Action=kafka-cluster%3AConnect",
                    self.region
                );
                let signed = self.presign(address, "kafka-cluster")?;
                URL_SAFE_NO_PAD.encode(format!("https://{signed}&User-Agent=counterfoil"))
            }
        };
        let usual_end = self.time + LIFETIME;
        let end = self
            .credentials
            .expiry()
            .map_or(usual_end, |own| own.min(usual_end));
        Ok(Issued {
            token,
            expires_seconds: jiff::Timestamp::try_from(end)
                .map_err(complaint)?
                .as_second(),
        })
    }

    /// `address` has a query, and no scheme.
    fn presign(&self, mut address: String, service: &str) -> Result<String, String> {
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(LIFETIME);
        let url = format!("https://{address}");
        let signable =
            SignableRequest::new("GET", url, std::iter::empty(), SignableBody::Bytes(&[]));
        for (name, value) in self
            .sign(signable.map_err(complaint)?, service, settings)?
            .params()
        {
            address += &format!("&{name}={}", encoded(value));
        }
        Ok(address)
    }

    fn sign(
        &self,
        request: SignableRequest,
        service: &str,
        settings: SigningSettings,
    ) -> Result<SigningInstructions, String> {
        let identity = self.credentials.clone().into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(self.region)
            .name(service);
        let parameters = parameters
            .time(self.time)
            .settings(settings)
            .build()
            .map_err(complaint)?;
        let output =
            aws_sigv4::http_request::sign(request, &parameters.into()).map_err(complaint)?;
        Ok(output.into_parts().0)
    }
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// As in `pay.c1.eu-west-1.rds.amazonaws.com` and `b-1.pay.c2.kafka.eu-west-1.amazonaws.com`.
fn region_in(host: &str) -> Option<&str> {
    let (start, _) = host.split_once(".amazonaws.com")?;
    start.rsplit('.').find(|label| *label != "rds")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorted_parts(address: &str) -> Vec<&str> {
        let mut parts: Vec<&str> = address.split('&').collect();
        parts.sort_unstable();
        parts
    }

    /// The expected tokens were made by botocore 1.45.10 and aws-msk-iam-sasl-signer-python 1.0.2.
    #[test]
    fn tokens_are_those_of_amazons_own_libraries() {
        let host = "pay.abc.eu-west-1.rds.amazonaws.com";
        let signer = Signer {
            credentials: Credentials::new(
                "AKIDEXAMPLE",
                "made/up+secret",
                Some("a/b+c=".into()),
                None,
                "test",
            ),
            region: region_in(host).unwrap(),
            time: SystemTime::UNIX_EPOCH + Duration::from_secs(1_893_553_445),
        };
        let signed = |service: &str, signature: &str| {
            format!(
                "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=AKIDEXAMPLE%2F20300102%2Feu-west-1%2F{service}%2Faws4_request\
                 &X-Amz-Date=20300102T030405Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host&X-Amz-Security-Token=a%2Fb%2Bc%3D\
                 &X-Amz-Signature={signature}"
            )
        };

        let postgres = Service::Postgres {
            host: host.into(),
            port: 5432,
            user: "pay roll@x".into(),
        };
        let rest = signed(
            "rds-db",
            "4b3cbc2cca92a02bee96dc208f9873dd2d97ddbeec0e59816fa53c358d470368",
        );
        let expected = format!("{host}:5432/?Action=connect&DBUser=pay%20roll%40x&{rest}");
        assert_eq!(
            sorted_parts(&signer.token(&postgres).unwrap().token),
            sorted_parts(&expected)
        );

        let broker = "b-1.pay.c2.kafka.eu-west-1.amazonaws.com";
        assert_eq!(region_in(broker), Some("eu-west-1"));
        let issued = signer.token(&Service::Kafka(broker.into())).unwrap();
        let address = String::from_utf8(URL_SAFE_NO_PAD.decode(issued.token).unwrap()).unwrap();
        let rest = signed(
            "kafka-cluster",
            "d86d9124704481c502f79375aed8de1c4c6b6b4d3a5788620b3590d3c12850d8",
        );
        let expected = format!(
            "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&{rest}&User-Agent=counterfoil"
        );
        assert_eq!(sorted_parts(&address), sorted_parts(&expected));
        assert_eq!(issued.expires_seconds, 1_893_553_445 + 900);
    }
}
