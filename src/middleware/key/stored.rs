//! The name under which a layer stores a key that the application gives as text.

use std::net::IpAddr;

use super::{Form, Key, Nature, Source};
use crate::client::digest;
use crate::naming::{Hiding, LayerKey, StoredKey};

impl LayerKey for Key {
    fn stored_as(&self, known: &[u8], hiding: Hiding) -> Vec<StoredKey> {
        let hidden = self.spell(known, Form::Hidden(hiding));
        let pairs = hidden.into_iter().zip(self.spell(known, Form::Clear));
        let stored = |(name, clear): (Vec<u8>, Vec<u8>)| StoredKey {
            other_name: (clear != name).then_some(clear),
            name,
        };
        pairs.map(stored).collect()
    }
}

impl Key {
    /// Empty if no request can have this key.
    fn spell(&self, known: &[u8], form: Form) -> Vec<Vec<u8>> {
        match &self.0 {
            Source::Request(_, Nature::Address(client_ip)) => {
                let text = String::from_utf8_lossy(known);
                let address = text.split('/').next().and_then(|it| it.parse().ok());
                let group = address.map(|it: IpAddr| client_ip.group(it.to_canonical()));
                Vec::from_iter(group.map(|it| it.to_string().into_bytes()))
            }
            Source::Request(_, nature) if form.hides(nature, known) => vec![digest(known).into()],
            Source::Request(..) | Source::Mistake(_) | Source::Awaited(_) => vec![known.to_vec()],
            Source::Hashed(key) => {
                let all = key.spell(known, Form::Clear).into_iter();
                all.map(|text| digest(text).into()).collect()
            }
            Source::InClear(key) => key.spell(known, Form::Clear),
            Source::Credential(key, _) => key.spell(known, form),
            Source::Either(keys) => {
                // Only an address can be told by its looks.
                let is_address = matches!(keys[1].0, Source::Request(_, Nature::Address(_)));
                let side = |side: usize| {
                    let all = keys[side].spell(known, form).into_iter();
                    all.map(move |text| [form.mark(side), &text].concat())
                };
                let order = if is_address { [1, 0] } else { [0, 1] };
                order.into_iter().flat_map(side).collect()
            }
            Source::Both(_) => {
                let (keys, texts) = (self.joined(), split(known));
                let mut all = Vec::from_iter((keys.len() == texts.len()).then(Vec::new));
                for (index, (key, text)) in keys.into_iter().zip(texts).enumerate() {
                    let joined = |(before, mut part): (&Vec<u8>, Vec<u8>)| {
                        escape_from(&mut part, 0);
                        [before, &b"|"[..index.min(1)], &part].concat()
                    };
                    let parts = |it| {
                        key.spell(&text, form)
                            .into_iter()
                            .map(move |part| (it, part))
                    };
                    all = all.iter().flat_map(parts).map(joined).collect();
                }
                all
            }
        }
    }

    /// The keys that `and` has put side by side.
    fn joined(&self) -> Vec<&Self> {
        match &self.0 {
            Source::Both(keys) => keys.iter().flat_map(Self::joined).collect(),
            _ => vec![self],
        }
    }
}

/// Escapes the part of a joined key that begins at `start`.
pub(super) fn escape_from(key: &mut Vec<u8>, start: usize) {
    let is_special = |byte: &u8| matches!(byte, b'|' | b'\\');
    if key[start..].iter().any(is_special) {
        for byte in key.split_off(start) {
            key.extend(is_special(&byte).then_some(b'\\'));
            key.push(byte);
        }
    }
}

fn split(joined: &[u8]) -> Vec<Vec<u8>> {
    let (mut parts, mut part, mut bytes) = (Vec::new(), Vec::new(), joined.iter());
    while let Some(&byte) = bytes.next() {
        match byte {
            b'|' => parts.push(std::mem::take(&mut part)),
            b'\\' => part.extend(bytes.next()),
            _ => part.push(byte),
        }
    }
    parts.push(part);
    parts
}
