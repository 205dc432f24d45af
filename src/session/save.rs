//! What a request writes to a session, and the batches in which that is sent.

use serde::Serialize;

use super::fields::Changes;
use super::record::{FIELD_MARK, KeptAlive};
use crate::client::{Batch, KeyName, Redis, Replies, Script};
use crate::error::{Error, ErrorKind, Result};

static SAVE: Script = Script::new(concat!(
    include_str!("../client/clock.lua"),
    include_str!("fields.lua"),
    include_str!("save.lua")
));
static SET: Script = Script::new(include_str!("set.lua"));

/// One request's write. `save.lua` describes the parts.
#[derive(Clone)]
pub(super) struct Save {
    pub(super) key: KeyName,
    pub(super) verifier: String,
    pub(super) max_size: usize,
    pub(super) changes: Changes,
    pub(super) plan: String,
}

#[derive(Clone, Default, PartialEq, Serialize)]
pub(super) struct Plan<'a> {
    pub(super) clear: bool,
    pub(super) remembered: bool,
    pub(super) seen: bool,
    pub(super) if_absent: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) kept_alive: Option<KeptAlive>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) idle: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) verifier: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) before: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) lifetime: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) user: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) grant: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) label: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cookie: Option<&'a str>,
}

impl Plan<'_> {
    pub(super) fn encode(&self) -> Result<String> {
        if *self == Self::default() {
            return Ok(String::new());
        }
        serde_json::to_string(self)
            .map_err(|cause| Error::caused_by(ErrorKind::Codec, "cannot encode the session", cause))
    }
}

pub(super) fn stored_name(name: &str) -> String {
    [FIELD_MARK, name].concat()
}

pub(super) struct Saves(pub(super) Redis);

impl Batch for Saves {
    type Request = Save;
    type Reply = i64;

    const MAX_SIZE: usize = 64;

    fn size(save: &Save) -> usize {
        save.changes.cost() + save.plan.len()
    }

    async fn run(&self, saves: &mut [Save]) -> Result<Vec<i64>> {
        let keys: Vec<&KeyName> = saves.iter().map(|save| &save.key).collect();
        let sets_one = |save: &Save| {
            let Changes { set, removed, .. } = &save.changes;
            (set.len(), removed.len(), save.plan.len()) == (1, 0, 0) && !save.verifier.is_empty()
        };
        let is_usual = saves.iter().all(sets_one);
        let mut call = self.0.script(if is_usual { &SET } else { &SAVE }, keys);
        for save in saves.iter() {
            let Changes { set, removed, .. } = &save.changes;
            call = call.arg(&save.verifier).arg(save.max_size);
            if !is_usual {
                call = call.arg(&save.plan).arg(set.len()).arg(removed.len());
            }
            for (name, value) in set {
                call = call.arg(stored_name(name)).arg(value.as_slice());
            }
            for name in removed {
                call = call.arg(stored_name(name));
            }
        }
        let cost = saves.iter().map(Self::size).sum();
        let Replies(replies) = call.expecting(cost).run_batch_of(saves.len()).await?;
        Ok(replies)
    }
}
