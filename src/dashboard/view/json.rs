//! A page for a program: one object, whose fields are the labels and titles in snake case.

use serde_json::{Map, Value, json};

use super::page::{Block, Cell, Facts, Page};
use super::wording::timestamp;

pub(crate) fn render(page: &Page) -> String {
    let notices = (page.notices.iter()).map(|(tone, text)| json!({ "tone": tone, "text": text }));
    let mut fields = Map::new();
    fields.insert("title".to_owned(), page.title.as_str().into());
    fields.insert("notices".to_owned(), notices.collect());
    for block in &page.blocks {
        match block {
            Block::Tiles(facts) | Block::Facts(facts) => fields.extend(object(facts)),
            Block::Table(table) => {
                let rows = table.rows.iter().map(object);
                let is_unknown = table.is_in_doubt && table.rows.is_empty();
                let rows = if is_unknown {
                    Value::Null
                } else {
                    rows.collect()
                };
                fields.insert(field_name(table.title), rows);
                if table.is_paged {
                    fields.insert("next".to_owned(), table.next.clone().into());
                }
            }
            Block::Code(title, code) => {
                fields.insert(field_name(title), code.as_str().into());
            }
            Block::Note(_)
            | Block::Charts(_)
            | Block::Tabs(_)
            | Block::Buttons(_)
            | Block::Confirmation(_) => {}
        }
    }
    format!("{:#}\n", Value::Object(fields))
}

fn object(facts: &Facts) -> Map<String, Value> {
    let fields = (facts.iter()).filter_map(|(label, cell)| Some((field_name(label), value(cell)?)));
    fields.collect()
}

fn field_name(label: &str) -> String {
    label.to_lowercase().replace(' ', "_")
}

fn value(cell: &Cell) -> Option<Value> {
    Some(match cell {
        Cell::Empty => Value::Null,
        Cell::Text(text) | Cell::Code(text) | Cell::Badge(_, text) => text.as_str().into(),
        Cell::Number(number) | Cell::Alarm(number) | Cell::Bytes(number) => (*number).into(),
        Cell::Decimal(digits) => digits.parse().unwrap_or_default(),
        Cell::Share(share) => (*share).into(),
        Cell::Duration(duration) => duration.as_secs_f64().into(),
        Cell::Time(time) => timestamp(*time).into(),
        Cell::Link(cell, _) => return value(cell),
        Cell::Actions(_) => return None,
    })
}
