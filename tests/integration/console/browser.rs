//! Headless Chromium, driven as a person would. It can reach nothing but 127.0.0.1.

use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support::{port, wait_until};
use crate::world::Process;

#[derive(Clone, Copy, PartialEq)]
pub enum Device {
    Desktop,
    /// In the dark theme.
    Phone,
}

pub struct Browser {
    client: Client,
    runtime: Runtime,
    device: Device,
    driver_url: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn new(device: Device) -> Self {
        let address = port::reserve();
        let driver = Process::start_binary(
            "chromedriver",
            &[&format!("--port={}", address.port())],
            &[],
        );
        wait_until("the driver listens", || {
            std::net::TcpStream::connect(address).is_ok()
        });
        let profile = TempDir::new().unwrap();
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1240,1400",
        ];
        let profile_argument = format!("--user-data-dir={}", profile.path().display());
        arguments.push(&profile_argument);
        // Chromium's sandbox refuses to start as root.
        if std::os::unix::fs::MetadataExt::uid(&profile.path().metadata().unwrap()) == 0 {
            arguments.push("--no-sandbox");
        }
        let mut options = json!({});
        if device == Device::Phone {
            arguments.push("--blink-settings=preferredColorScheme=0");
            options["mobileEmulation"] =
                json!({ "deviceMetrics": { "width": 375, "height": 1400, "pixelRatio": 1 } });
        }
        options["args"] = arguments.into();
        let capabilities =
            json!({ "goog:chromeOptions": options, "goog:loggingPrefs": { "browser": "SEVERE" } });

        let runtime = Runtime::new().unwrap();
        let driver_url = format!("http://{address}");
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities(capabilities.as_object().unwrap().clone());
        Self {
            client: runtime.block_on(builder.connect(&driver_url)).unwrap(),
            runtime,
            device,
            driver_url,
            _driver: driver,
            _profile: profile,
        }
    }

    pub fn open(&self, url: &str) {
        self.runtime.block_on(self.client.goto(url)).unwrap();
    }

    pub fn url(&self) -> String {
        self.runtime
            .block_on(self.client.current_url())
            .unwrap()
            .into()
    }

    /// Null while a page is loading.
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        self.runtime
            .block_on(self.client.execute(&script, Vec::new()))
            .unwrap_or_default()
    }

    /// What shows, with single spaces.
    pub fn text(&self) -> String {
        let text = self.evaluate("document.readyState === 'complete' && document.body.innerText");
        text.as_str()
            .unwrap_or_default()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        wait_until(&format!("the page says {text}"), || {
            self.text().contains(text)
        });
    }

    /// A live region may replace the element at any moment, so it is looked for until `act` succeeds.
    #[track_caller]
    fn with<E>(&self, xpath: &str, act: impl AsyncFn(Element) -> Result<(), E>) {
        let attempt = async || {
            act(self.client.find(Locator::XPath(xpath)).await.ok()?)
                .await
                .ok()
        };
        wait_until(&format!("{xpath} can be used"), || {
            !self.text().is_empty() && self.runtime.block_on(attempt()).is_some()
        });
    }

    #[track_caller]
    pub fn click(&self, xpath: &str) {
        self.with(xpath, async |element| element.click().await);
    }

    /// The first button or link whose label starts so.
    #[track_caller]
    pub fn press(&self, label: &str) {
        self.click(&format!("//*[self::button or self::a or self::summary][starts-with(normalize-space(), '{label}')]"));
    }

    #[track_caller]
    pub fn fill(&self, xpath: &str, text: &str) {
        self.with(xpath, async |element| {
            element.clear().await?;
            element.send_keys(text).await
        });
    }

    /// To whatever has the focus.
    pub fn type_keys(&self, keys: &str) {
        let typing = async { self.client.active_element().await?.send_keys(keys).await };
        self.runtime.block_on(typing).unwrap();
    }

    /// Waits for the dialog to say this, and agrees.
    #[track_caller]
    pub fn confirm(&self, text: &str) {
        self.wait_for(text);
        self.click("//*[@id='dialog-confirm']");
    }

    /// Checks what every screen must hold to. With COUNTERFOIL_SCREENSHOTS set to a folder, also saves it there.
    #[track_caller]
    pub fn look(&self, name: &str) {
        wait_until("the page has loaded", || {
            self.evaluate("document.querySelector('.loading') === null") == true
        });
        if let Ok(folder) = std::env::var("COUNTERFOIL_SCREENSHOTS") {
            let device = if self.device == Device::Phone {
                "phone"
            } else {
                "desktop"
            };
            let picture = self.runtime.block_on(self.client.screenshot()).unwrap();
            std::fs::write(format!("{folder}/{device}-{name}.png"), picture).unwrap();
        }
        let widest = if self.device == Device::Phone {
            375
        } else {
            1240
        };
        assert!(
            self.evaluate("document.documentElement.scrollWidth")
                .as_i64()
                .unwrap()
                <= widest,
            "{name} is too wide"
        );
        let unlabelled =
            "[...document.querySelectorAll('input:not([type=hidden]), select, textarea')]
            .filter(field => !field.labels.length && !field.ariaLabel).map(field => field.name)";
        assert_eq!(self.evaluate(unlabelled), json!([]), "{name}");
        let is_dark = self
            .evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 128");
        assert_eq!(is_dark, self.device == Device::Phone, "{name}");
    }

    /// Errors of scripts, and breaches of the content security policy.
    pub fn errors(&self) -> Vec<Value> {
        let session = self
            .runtime
            .block_on(self.client.session_id())
            .unwrap()
            .unwrap();
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .build()
            .unwrap();
        let request = client.post(format!("{}/session/{session}/se/log", self.driver_url));
        let log: Value = request
            .body(r#"{"type": "browser"}"#)
            .send()
            .unwrap()
            .text()
            .unwrap()
            .parse()
            .unwrap();
        let entries = log["value"].as_array().unwrap().iter();
        entries
            .filter(|entry| entry["source"] != "network")
            .cloned()
            .collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the page\n{}", self.text());
        }
        let _ = self.runtime.block_on(self.client.clone().close());
    }
}
