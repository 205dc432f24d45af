//! The style sheet, the script and the icon.

use std::sync::LazyLock;

use crate::client::digest;

pub(crate) struct Asset {
    name: &'static str,
    pub(crate) content_type: &'static str,
    pub(crate) content: &'static str,
}

pub(crate) const STYLE: Asset = Asset {
    name: "style.css",
    content_type: "text/css; charset=utf-8",
    content: include_str!("assets/style.css"),
};

pub(crate) const SCRIPT: Asset = Asset {
    name: "live.js",
    content_type: "text/javascript; charset=utf-8",
    content: include_str!("assets/live.js"),
};

pub(crate) const ICON: Asset = Asset {
    name: "icon.svg",
    content_type: "image/svg+xml",
    content: include_str!("assets/icon.svg"),
};

const ALL: [Asset; 3] = [STYLE, SCRIPT, ICON];

impl Asset {
    pub(crate) fn named(name: &str) -> Option<Self> {
        ALL.into_iter().find(|asset| asset.name == name)
    }

    /// It changes with the content, so that browsers may keep the asset.
    pub(crate) fn url(&self) -> String {
        static VERSION: LazyLock<String> =
            LazyLock::new(|| digest(ALL.map(|asset| asset.content).concat()));
        format!("?asset={}&v={}", self.name, &VERSION[..8])
    }
}
