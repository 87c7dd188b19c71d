//! The dashboard, in headless Chromium.

mod browser;
mod messages;
mod pages;
mod signing_in;
