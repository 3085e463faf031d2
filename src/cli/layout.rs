//! Tables and text that fit a terminal.

use std::borrow::Borrow;
use std::io;

use comfy_table::{ColumnConstraint, Table, Width, presets};
use itertools::Itertools;
use terminal_size::terminal_size_of;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::output::printable;

const GAP: usize = 3;
const INDENT: &str = "    ";

pub fn paragraph(text: &str) -> String {
    let page = Page::for_stdout();
    wrap(text, page.width).iter().map(|line| format!("{line}\n")).collect()
}

/// Cells are wrapped if they have to be, those of the widest column first.
pub fn table(rows: &[Vec<String>]) -> String {
    annotated_table(rows.iter().map(|row| [row.as_slice(), &[String::new()]].concat()))
}

/// The last cell of each row is a note. A note that has no room beside its row goes below the row,
/// except that the header's is left out.
pub fn annotated_table<R: Borrow<Vec<String>>>(rows: impl Iterator<Item = R> + Clone) -> String {
    Page::for_stdout().annotated_table(rows)
}

/// Where the text goes.
#[derive(Clone, Copy)]
struct Page {
    width: usize,
    /// No column is squeezed below this width.
    narrowest_column: usize,
}

impl Page {
    /// A file or a pipe. Scripts read those, so the width is fixed.
    const FILE: Self = Self { width: 120, narrowest_column: 8 };

    /// A terminal would break a line that is too long in the middle of a cell, so there a column
    /// keeps only the room for one wide character.
    fn terminal(width: usize) -> Self {
        Self { width, narrowest_column: 2 }
    }

    fn for_stdout() -> Self {
        match terminal_size_of(io::stdout()) {
            Some((terminal_size::Width(columns), _)) => Self::terminal(columns.into()),
            None => Self::FILE,
        }
    }

    /// Lays out one row at a time, so that a long table is never in memory as cells.
    fn annotated_table<R: Borrow<Vec<String>>>(
        self,
        rows: impl Iterator<Item = R> + Clone,
    ) -> String {
        let widths = self.column_widths(rows.clone());
        let room = self.width.saturating_sub(width_with_gaps(&widths));
        let mut text = String::new();
        for (number, row) in rows.enumerate() {
            let Some((note, cells)) = row.borrow().split_last() else { continue };
            let mut wrapped = Vec::new();
            for (cell, &width) in cells.iter().zip(&widths) {
                wrapped.push(Cell { lines: wrap(cell, width), width });
            }
            let is_beside = printable(note).width() <= room;
            if is_beside {
                wrapped.push(Cell { lines: vec![printable(note)], width: room });
            }
            for line in align(&wrapped) {
                text.extend([line.trim_end(), "\n"]);
            }
            if !is_beside && number > 0 {
                for line in wrap(note, self.width.saturating_sub(INDENT.len())) {
                    text.extend([INDENT, &line, "\n"]);
                }
            }
        }
        text
    }

    /// The widths of all columns but the notes.
    fn column_widths<R: Borrow<Vec<String>>>(self, rows: impl Iterator<Item = R>) -> Vec<usize> {
        let mut widths: Vec<usize> = Vec::new();
        for row in rows {
            let Some((_, cells)) = row.borrow().split_last() else { continue };
            widths.resize(widths.len().max(cells.len()), 0);
            for (width, cell) in widths.iter_mut().zip(cells) {
                *width = printable(cell).width().max(*width).min(self.width);
            }
        }
        // The gap after the last column is not printed.
        while width_with_gaps(&widths) > self.width + GAP
            && let Some(widest) = widths.iter_mut().max()
            && *widest > self.narrowest_column
        {
            *widest -= 1;
        }
        widths
    }
}

/// Escapes `text`, and breaks it into lines of at most `width`.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let text = printable(text);
    let symbols = text.graphemes(true).collect_vec();
    let mut rest = symbols.as_slice();
    let mut lines = Vec::new();
    loop {
        // A symbol that is wider than the line gets a line to itself.
        let fitting = count_fitting(rest, width).max(1);
        if fitting >= rest.len() {
            lines.push(rest.concat());
            return lines;
        }
        if let Some(space) = best_space(rest, fitting) {
            lines.push(rest[..space].concat());
            rest = &rest[space + 1..];
        } else {
            lines.push(rest[..fitting].concat());
            rest = &rest[fitting..];
        }
    }
}

fn count_fitting(symbols: &[&str], width: usize) -> usize {
    let mut used = 0;
    for (index, symbol) in symbols.iter().enumerate() {
        used += symbol.width();
        if used > width {
            return index;
        }
    }
    symbols.len()
}

/// A cell that is wrapped to the width of its column.
struct Cell {
    lines: Vec<String>,
    width: usize,
}

fn width_with_gaps(widths: &[usize]) -> usize {
    widths.iter().map(|width| width + GAP).sum()
}

/// The index, up to `last`, of the space to break at. A space after a sentence is best. A space before
/// a number is passed over, so that an amount stays with the name of its resource.
fn best_space(symbols: &[&str], last: usize) -> Option<usize> {
    let mut between_words = None;
    for index in (1..=last).rev().filter(|&index| symbols[index] == " ") {
        if symbols[index - 1] == "." {
            return Some(index);
        }
        let next = symbols.get(index + 1).unwrap_or(&"");
        if between_words.is_none() && !next.starts_with(|c: char| c.is_ascii_digit()) {
            between_words = Some(index);
        }
    }
    between_words
}

/// The lines of one row, padded by display width.
fn align(cells: &[Cell]) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_row(cells.iter().map(|cell| cell.lines.join("\n")));
    for (column, cell) in table.column_iter_mut().zip(cells) {
        let width = Width::Fixed(u16::try_from(cell.width + GAP).unwrap_or(u16::MAX));
        column.set_padding((0, GAP as u16)).set_constraint(ColumnConstraint::LowerBoundary(width));
    }
    table.lines().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_lost_and_no_line_is_too_wide() {
        let rows = [["a", "b", "short"], [&"x".repeat(300), &"y".repeat(63), &"zz ".repeat(99)]];
        let text =
            Page::FILE.annotated_table(rows.iter().map(|row| row.map(str::to_owned).to_vec()));
        assert!(text.lines().all(|line| line.len() <= Page::FILE.width), "{text}");
        assert_eq!(['x', 'y', 'z'].map(|c| text.matches(c).count()), [300, 63, 198]);
    }

    #[test]
    fn lines_break_where_they_read_best() {
        assert_eq!(wrap("It waits. It lacks cpu 12", 14), ["It waits.", "It lacks", "cpu 12"]);
    }

    #[test]
    fn a_note_is_beside_its_row_if_it_fits_there() {
        let long = "n".repeat(115);
        let rows = [["one", "note"], ["three", &long]].map(|row| row.map(str::to_owned).to_vec());
        for page in [Page::FILE, Page::terminal(Page::FILE.width)] {
            assert_eq!(
                page.annotated_table(rows.iter()),
                format!("one     note\nthree\n    {long}\n")
            );
        }
    }

    fn with_wide_characters(page: Page) -> String {
        let rows = [
            ["NAME", "STATE", "REASON"],
            ["訓練訓練訓練訓練", "Waiting", "待機待機待機待機待機"],
            ["e\u{301}\x1b", "Running", ""],
        ];
        page.annotated_table(rows.iter().map(|row| row.map(str::to_owned).to_vec()))
    }

    #[test]
    fn wide_characters_line_up_in_a_narrow_terminal() {
        let expected = [
            "NAME         STATE",
            "訓練訓練訓   Waiting",
            "練訓練",
            "    待機待機待機待機",
            "    待機",
            "e\u{301}\\u{1b}      Running",
        ];
        assert_eq!(with_wide_characters(Page::terminal(20)).lines().collect_vec(), expected);
    }

    #[test]
    fn a_terminal_of_any_width_loses_nothing() {
        for columns in 1..60 {
            let text = with_wide_characters(Page::terminal(columns));
            assert_eq!(['訓', '機', '\x1b'].map(|c| text.matches(c).count()), [4, 5, 0], "{text}");
            // Two columns and their gap need seven.
            assert!(text.lines().all(|line| line.width() <= columns.max(7)), "{columns}:\n{text}");
        }
    }

    #[test]
    fn wide_characters_line_up_in_a_file() {
        let expected = [
            "NAME               STATE     REASON",
            "訓練訓練訓練訓練   Waiting   待機待機待機待機待機",
            "e\u{301}\\u{1b}            Running",
        ];
        assert_eq!(with_wide_characters(Page::FILE).lines().collect_vec(), expected);
    }
}
