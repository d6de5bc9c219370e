//! Headless Chromium, driven through its DevTools protocol.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use crate::support::daemon::find;
use crate::support::eventually;
use crate::support::servers::client;

const QUIET: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --disable-dev-shm-usage \
                     --remote-debugging-port=0 --window-size=1280,900";

pub struct Browser {
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    _process: Child,
    _profile: TempDir,
}

impl Browser {
    /// Opens the page, and gives it the token if it asks.
    pub async fn open(url: &str) -> Self {
        let mut this = Self::start(url).await;
        eventually("the page has loaded", async || {
            this.texts("#sign-in, #age").await.iter().any(|text| !text.is_empty())
        })
        .await;
        if this.is_in_view("#token").await {
            this.sign_in(super::prelude::TOKEN).await;
        }
        this.shows("as of").await;
        this
    }

    pub async fn sign_in(&mut self, token: &str) {
        self.write(token).await;
        self.press(Key::Enter).await;
    }

    pub async fn start(url: &str) -> Self {
        let profile = TempDir::new().unwrap();
        let mut command = Command::new(find("chromium"));
        command.args(QUIET.split(' ')).arg(format!("--user-data-dir={}", profile.path().display()));
        // As root, Chromium does not start with its sandbox.
        command.args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let process = command.arg(url).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();

        let mut page = None;
        eventually("Chromium shows the page", async || {
            page = find_page(&profile).await;
            page.is_some()
        })
        .await;
        let socket = connect_async(page.unwrap()).await.unwrap().0;
        let mut this = Self { socket, _process: process, _profile: profile };
        this.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true })).await;
        this
    }

    async fn call(&mut self, method: &str, params: Value) -> Value {
        let call = json!({ "id": 1, "method": method, "params": params });
        self.socket.send(call.to_string().into()).await.unwrap();
        let answer = self.socket.next().await.unwrap().unwrap();
        serde_json::from_str::<Value>(answer.to_text().unwrap()).unwrap()["result"].take()
    }

    /// The value of a JavaScript expression, or null if it throws.
    pub async fn eval(&mut self, expression: &str) -> Value {
        let params = json!({ "expression": expression, "returnByValue": true });
        self.call("Runtime.evaluate", params).await["result"]["value"].take()
    }

    /// The value of an expression in which `it` is the first element that `selector` finds.
    pub async fn ask(&mut self, selector: &str, expression: &str) -> Value {
        self.eval(&format!("((it) => {expression})(document.querySelector({}))", json!(selector)))
            .await
    }

    /// The texts of all that `selector` finds and that is shown.
    pub async fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = format!("{all}.filter((it) => it.checkVisibility()).map((it) => it.innerText)");
        serde_json::from_value(self.eval(&texts).await).unwrap_or_default()
    }

    pub async fn shows(&mut self, text: &str) {
        self.shows_in("body", text).await;
    }

    pub async fn shows_in(&mut self, selector: &str, text: &str) {
        eventually(&format!("{selector} shows {text:?}"), async || {
            self.texts(selector).await.iter().any(|shown| shown.contains(text))
        })
        .await;
    }

    /// Where an element's middle is on the screen, to the pixel.
    pub async fn place(&mut self, selector: &str) -> [i64; 2] {
        let middle = "[it.getBoundingClientRect()]
            .flatMap((box) => [box.x + box.width / 2, box.y + box.height / 2]).map(Math.round)";
        serde_json::from_value(self.ask(selector, middle).await).unwrap()
    }

    pub async fn is_in_view(&mut self, selector: &str) -> bool {
        let inside = "[it.getBoundingClientRect()].every((box) => box.height > 0 && box.top >= 0
            && box.left >= 0 && box.bottom <= innerHeight && box.right <= innerWidth)";
        self.ask(selector, inside).await == true
    }

    pub async fn resize(&mut self, width: u32, height: u32) {
        let screen =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", screen).await;
    }

    pub async fn point_at(&mut self, selector: &str) -> [i64; 2] {
        self.ask(selector, "it.scrollIntoView({ block: 'nearest' })").await;
        let [x, y] = self.place(selector).await;
        self.call("Input.dispatchMouseEvent", json!({ "type": "mouseMoved", "x": x, "y": y }))
            .await;
        [x, y]
    }

    /// `count` is 2 for the second click of a double click.
    pub async fn click_at(&mut self, [x, y]: [i64; 2], count: u32) {
        for kind in ["mousePressed", "mouseReleased"] {
            let event =
                json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": count });
            self.call("Input.dispatchMouseEvent", event).await;
        }
    }

    pub async fn click(&mut self, selector: &str) {
        let place = self.point_at(selector).await;
        self.click_at(place, 1).await;
    }

    pub async fn press(&mut self, key: Key) {
        let (name, text) = (format!("{key:?}"), if matches!(key, Key::Enter) { "\r" } else { "" });
        for kind in ["keyDown", "keyUp"] {
            let event = json!({ "type": kind, "key": name, "text": text, "windowsVirtualKeyCode": key as u8 });
            self.call("Input.dispatchKeyEvent", event).await;
        }
    }

    /// Types into whatever has the focus.
    pub async fn write(&mut self, text: &str) {
        self.call("Input.insertText", json!({ "text": text })).await;
    }

    /// Replaces the text of a field.
    pub async fn fill(&mut self, selector: &str, text: &str) {
        self.ask(selector, "[it.focus(), it.select()]").await;
        self.write(text).await;
    }

    /// Presses an order's button, and confirms it.
    pub async fn order(&mut self, button: &str) {
        self.click(button).await;
        self.click("#confirm").await;
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Key {
    Tab = 9,
    Enter = 13,
    Escape = 27,
}

async fn find_page(profile: &TempDir) -> Option<String> {
    let port = std::fs::read_to_string(profile.path().join("DevToolsActivePort")).ok()?;
    let list = client()
        .get(format!("http://127.0.0.1:{}/json/list", port.lines().next()?))
        .send()
        .await
        .ok()?;
    let targets: Vec<Value> = serde_json::from_str(&list.text().await.ok()?).ok()?;
    let page = targets.iter().find(|target| target["type"] == "page")?;
    Some(page["webSocketDebuggerUrl"].as_str()?.into())
}
