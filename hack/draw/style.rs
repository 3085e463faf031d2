//! What the pictures share. They have no background, and only middle tones, so that they read on a
//! light page and on a dark one.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub const WIDTH: u32 = 880;
pub const LEGEND_HEIGHT: u32 = 30;

pub const INK: RGBColor = RGBColor(0x73, 0x7c, 0x87);
pub const BLUE: RGBAColor = RGBAColor(0x3b, 0x8e, 0xea, 0.75);
pub const RED: RGBAColor = RGBAColor(0xe5, 0x48, 0x4d, 0.9);
pub const AMBER: RGBAColor = RGBAColor(0xe0, 0x9b, 0x1b, 0.85);
pub const GREEN: RGBAColor = RGBAColor(0x1f, 0x9d, 0x55, 1.0);
pub const GREY: RGBAColor = RGBAColor(0x73, 0x7c, 0x87, 0.35);

pub fn text(alignment: HPos) -> TextStyle<'static> {
    ("sans-serif", 17).into_font().color(&INK).pos(Pos::new(alignment, VPos::Center))
}

pub fn title() -> TextStyle<'static> {
    ("sans-serif", 20, FontStyle::Bold).into_font().color(&INK)
}

/// One row of swatches, evenly spaced.
pub fn draw_legend(area: &Area, entries: &[(RGBAColor, &str)]) -> Result<()> {
    let step = WIDTH as i32 / entries.len() as i32;
    for (index, (colour, meaning)) in (0..).zip(entries) {
        let left = 20 + index * step;
        area.draw(&Rectangle::new([(left, 9), (left + 16, 21)], colour.filled()))?;
        area.draw(&Text::new(*meaning, (left + 24, 15), text(HPos::Left)))?;
    }
    Ok(())
}
