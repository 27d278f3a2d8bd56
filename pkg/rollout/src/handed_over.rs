//! The images that a follower has been given. `machinist pin --previous` goes back through these,
//! since the pool's history also has images that never reached a node, such as half of a change.

use crate::finished::FinishedChange;

const MAX_IMAGES: usize = 20;

/// The follower's annotation once it has `change`. `images` are those that it had, latest first.
pub(crate) fn after<'a>(mut images: Vec<&'a str>, change: &'a FinishedChange) -> String {
    if let Some(position) = images.iter().position(|image| *image == change.image) {
        // Going back once more must not return to an image that a pin has left.
        let start = if change.is_pinned { 0 } else { position };
        images.drain(start..=position);
    }
    images.insert(0, &change.image);
    images.truncate(MAX_IMAGES);
    images.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pin_to_an_earlier_image_forgets_the_later_ones() {
        for (image, is_pinned, expected) in [
            ("d", false, "d c b a"),
            ("b", false, "b c a"),
            ("d", true, "d c b a"),
            ("b", true, "b a"),
        ] {
            let change = FinishedChange { image: image.into(), is_pinned, generations: [None; 3] };
            assert_eq!(after(vec!["c", "b", "a"], &change).replace('\n', " "), expected);
        }
    }
}
