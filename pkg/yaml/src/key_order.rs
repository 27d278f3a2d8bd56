//! go-yaml's order of keys: letters after other characters, and runs of digits by value.

pub(crate) fn sort<V>(entries: &mut [(impl AsRef<str>, V)]) {
    // The order has cycles ("1a" < "2" < "12" < "1a"), on which `sort_by` may panic.
    // Insertion cannot, and the bytewise order is nearly always right already.
    entries.sort_unstable_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
    for next in 1..entries.len() {
        let key = entries[next].0.as_ref();
        if precedes(key, entries[next - 1].0.as_ref()) {
            let place = entries[..next].partition_point(|(other, _)| precedes(other.as_ref(), key));
            entries[place..=next].rotate_right(1);
        }
    }
}

fn precedes(left: &str, right: &str) -> bool {
    let Some(((at, a), b)) = left.char_indices().zip(right.chars()).find(|((_, a), b)| a != b)
    else {
        return left.len() < right.len();
    };
    match (a.is_alphabetic(), b.is_alphabetic()) {
        (true, true) => a < b,
        (false, false) => {
            // A zero in the middle of a number is not a leading zero.
            let mut shared_digits = left[..at].bytes().rev().take_while(u8::is_ascii_digit);
            let carry =
                i64::from((a == '0' || b == '0') && shared_digits.any(|digit| digit != b'0'));
            (number(&left[at..], carry), a) < (number(&right[at..], carry), b)
        }
        (_, right_is_letter) => right_is_letter,
    }
}

/// The value and length of the digits that start `text`.
fn number(text: &str, carry: i64) -> (i64, usize) {
    text.bytes().take_while(u8::is_ascii_digit).fold((carry, 0), |(value, length), digit| {
        (value.wrapping_mul(10).wrapping_add(i64::from(digit - b'0')), length + 1)
    })
}
