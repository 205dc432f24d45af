//! A page for a terminal.

use comfy_table::CellAlignment;
use comfy_table::presets::NOTHING;

use super::page::{Block, Cell, Facts, Page, Table, cell_at};
use super::wording::{self, visible, visible_lines};

pub(crate) fn render(page: &Page) -> String {
    let notices = page.notices.iter().map(|(_, notice)| visible(notice));
    let blocks = page.blocks.iter().filter_map(|block| match block {
        Block::Tiles(all) | Block::Facts(all) => Some(facts(all)),
        Block::Table(rows) => Some(table(rows)),
        Block::Code(title, code) => Some(format!("{title}:\n{}", visible_lines(code))),
        Block::Note(note) => Some((*note).to_owned()),
        Block::Charts(_) | Block::Tabs(_) | Block::Buttons(_) | Block::Confirmation(_) => None,
    });
    Vec::from_iter(notices.chain(blocks).filter(|it| !it.is_empty())).join("\n\n") + "\n"
}

fn facts(facts: &Facts) -> String {
    let mut grid = comfy_table::Table::new();
    for (label, value) in facts.iter().filter(|(_, value)| !value.is_empty()) {
        grid.add_row([format!("{label}:"), cell(value)]);
    }
    without_borders(grid)
}

fn table(table: &Table) -> String {
    let mut text = if table.rows.is_empty() {
        table.if_empty.to_owned()
    } else {
        format!("{}:\n{}", table.title, rows(table))
    };
    if let Some(cursor) = &table.next {
        text += &format!("\nThe next page is from: '{}'", visible(cursor));
    }
    text
}

fn rows(table: &Table) -> String {
    let (mut grid, columns) = (comfy_table::Table::new(), table.columns());
    grid.add_row(columns.iter().map(|(_, label)| label.to_uppercase()));
    for row in &table.rows {
        grid.add_row(columns.iter().map(|&(at, _)| cell(cell_at(row, at))));
    }
    for (column, &(at, _)) in grid.column_iter_mut().zip(&columns) {
        if table.is_numeric(at) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    without_borders(grid)
}

fn without_borders(mut grid: comfy_table::Table) -> String {
    for column in grid.load_preset(NOTHING).column_iter_mut() {
        column.set_padding((0, 2));
    }
    grid.trim_fmt()
}

fn cell(value: &Cell) -> String {
    match value {
        Cell::Empty | Cell::Actions(_) => "-".to_owned(),
        Cell::Text(text) | Cell::Code(text) | Cell::Decimal(text) | Cell::Badge(_, text) => {
            visible(text)
        }
        Cell::Number(number) | Cell::Alarm(number) => wording::number(*number),
        Cell::Share(share) => wording::percent(*share),
        Cell::Bytes(bytes) => wording::bytes(*bytes),
        Cell::Duration(duration) => wording::duration(*duration),
        Cell::Time(time) => wording::relative(*time),
        Cell::Link(inner, _) => cell(inner),
    }
}
