//! The URLs and header names that several sections hold.

use std::net::IpAddr;

use reqwest::Url;
use reqwest::header::HeaderName;

use super::reader::Setting;

pub(super) fn read_url(setting: Setting) -> Option<Url> {
    let url = Url::parse(&setting.text()?)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.or_else(|| {
        setting.refuse(
            format!("`{}` is not an HTTP address", setting.key),
            "write https://host/path",
        )
    })
}

/// The key under which the setting stands.
pub(super) fn read_header_name(header: Setting) -> Option<HeaderName> {
    let cause = format!("`{}` cannot be the name of a header", header.key);
    header
        .key
        .parse()
        .ok()
        .or_else(|| header.refuse(cause, "use letters, digits, dashes and underscores"))
}

/// For a host as a URL has it, without its port.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
