//! One tab of Chromium, driven by its DevTools protocol.
//!
//! A page may fail to load while the machine's addresses change, as when containers start.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use gpuinv_drivers::{has_program, wait_for, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::Site;

/// Chromium reads descriptor 3 and writes 4, and ends when they close.
const LAUNCH: &str = r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
const FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    // Its sandbox refuses root, which is who runs the tests in a container.
    "--no-sandbox",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP elsewhere.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1400,900",
];

pub(super) struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    last_id: u64,
    complaints: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    /// `None` if the test is to be skipped.
    pub(super) fn start() -> Option<Self> {
        let profile = has_program("chromium").then(|| TempDir::new().unwrap())?;
        let mut command = Command::new("sh");
        command.args(["-c", LAUNCH, "sh"]).args(FLAGS).env("HOME", profile.path());
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self {
            child,
            answers,
            session: None,
            last_id: 0,
            complaints: Vec::new(),
            _profile: profile,
        };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": tab["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        Some(browser)
    }

    pub(super) fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({ "id": self.last_id, "method": method, "params": parameters });
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.child.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.answers.read_until(0, &mut bytes).unwrap();
            assert_eq!(bytes.pop(), Some(0), "Chromium has ended");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.last_id {
                return message["result"].take();
            }
            let bad = ["Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown"];
            // Of these, "verbose" ones are only advice.
            if bad.iter().any(|method| message["method"] == *method)
                && message["params"]["entry"]["level"] != "verbose"
                && !is_refusal(&message["params"]["entry"])
            {
                self.complaints.push(message["params"].take());
            }
        }
    }

    pub(super) fn open(&mut self, url: &str) {
        let opened = self.call("Page.navigate", json!({ "url": url }));
        assert!(opened["frameId"].is_string() && opened["errorText"].is_null(), "{opened}");
    }

    /// Opens a view, such as `node=a`, with a new reader token.
    pub(super) fn open_as_reader(&mut self, site: &Site, view: &str) {
        let token = site.create_token(&["--role", "reader"]);
        self.open(&format!("http://{}/#{view}&token={token}", site.address.as_ref().unwrap()));
    }

    /// Null if it throws, as it may while a page loads.
    pub(super) fn evaluate(&mut self, script: &str) -> Value {
        let request = json!({ "expression": script, "returnByValue": true, "awaitPromise": true });
        self.call("Runtime.evaluate", request)["result"]["value"].take()
    }

    #[track_caller]
    pub(super) fn wait_until(&mut self, script: &str) {
        wait_until(script, || self.evaluate(script) == true);
    }

    /// Waits until an element shows `wanted`, and returns all its text.
    #[track_caller]
    pub(super) fn sees(&mut self, selector: &str, wanted: &str) -> String {
        let script = format!(
            "[...document.querySelectorAll({selector:?})].filter(it => it.checkVisibility())
                .map(it => it.textContent).find(text => text.includes({wanted:?}))"
        );
        wait_for(&format!("{wanted:?} in {selector}"), || {
            self.evaluate(&script).as_str().map(str::to_owned)
        })
    }

    pub(super) fn count(&mut self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length")).as_u64().unwrap()
    }

    pub(super) fn fragment(&mut self) -> Value {
        self.evaluate("location.hash")
    }

    /// Takes a character or a key's name, such as `ArrowLeft`.
    pub(super) fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            "ArrowLeft" => (37, ""),
            "ArrowRight" => (39, ""),
            character => (0, character),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({ "type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code });
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    #[track_caller]
    pub(super) fn tab_to(&mut self, selector: &str) {
        wait_until(&format!("Tab to reach {selector}"), || {
            self.press("Tab");
            self.evaluate(&format!("document.activeElement.matches({selector:?})")) == true
        });
    }

    /// Replaces the text of the box that has the focus, and presses Enter.
    pub(super) fn enter(&mut self, text: &str) {
        self.evaluate("document.activeElement.select()");
        self.call("Input.insertText", json!({ "text": text }));
        self.press("Enter");
    }

    pub(super) fn search(&mut self, text: &str) {
        self.tab_to("#search input");
        self.enter(text);
    }

    /// Follows the first link that shows `wanted`.
    #[track_caller]
    pub(super) fn follow(&mut self, selector: &str, wanted: &str) {
        self.wait_until(&format!(
            "(link => (link?.click(), !!link))([...document.querySelectorAll({selector:?})]
                .find(it => it.checkVisibility() && it.textContent.includes({wanted:?})))"
        ));
    }

    /// Clicks a point of the map, in pixels from its top left corner.
    pub(super) fn click_map(&mut self, x: u32, y: u32) {
        self.wait_until("document.querySelector('canvas')?.width > 300");
        let map =
            self.evaluate("document.querySelector('canvas').getBoundingClientRect().toJSON()");
        let [x, y] =
            [("x", x), ("y", y)].map(|(axis, at)| map[axis].as_f64().unwrap() + f64::from(at));
        for kind in ["mousePressed", "mouseReleased"] {
            let click = json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1 });
            self.call("Input.dispatchMouseEvent", click);
        }
    }

    /// The texts of the elements, in their order.
    pub(super) fn texts(&mut self, selector: &str) -> Vec<String> {
        let script =
            format!("[...document.querySelectorAll({selector:?})].map(it => it.textContent)");
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    /// Errors, warnings and violations of the content security policy, since the last time.
    pub(super) fn complaints(&mut self) -> Vec<Value> {
        self.evaluate("0");
        std::mem::take(&mut self.complaints)
    }

    #[track_caller]
    pub(super) fn assert_no_complaints(&mut self) {
        assert_eq!(self.complaints(), [] as [Value; 0]);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.child.wait();
    }
}

/// Chromium logs each refusal of the API, such as that of a wrong filter, though the page handles it.
fn is_refusal(entry: &Value) -> bool {
    let has = |name: &str, part| entry[name].as_str().is_some_and(|text| text.contains(part));
    entry["source"] == "network" && has("url", "/v1/") && has("text", "a status of 4")
}
