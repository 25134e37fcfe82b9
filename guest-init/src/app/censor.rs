//! Blanks build secrets out of a step's output, however its writes are cut.

use std::cmp::Reverse;

use hearth_protocol::SecretBytes;

const BLANK: &[u8] = b"****";

#[derive(Default)]
pub(crate) struct Censor {
    /// The lines of all secrets, longest first.
    lines: Vec<Vec<u8>>,
    /// The end of the output, which may yet turn out to begin a secret.
    held: Vec<u8>,
}

impl Censor {
    pub(crate) fn new(secrets: &[SecretBytes]) -> Self {
        let lines = secrets.iter().flat_map(|it| it.expose().split(|&byte| byte == b'\n'));
        // The lone braces of a JSON file give nothing away.
        let tells = |line: &&[u8]| line.len() > 2 || line.iter().any(u8::is_ascii_alphanumeric);
        let mut lines: Vec<_> =
            lines.map(<[u8]>::trim_ascii).filter(tells).map(Vec::from).collect();
        lines.sort_by_key(|line| Reverse(line.len()));
        Self { lines, held: Vec::new() }
    }

    /// Returns what is safe to show by now.
    pub(super) fn pass(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend(bytes);
        let finished_lines = memchr::memrchr(b'\n', &self.held).map_or(0, |at| at + 1);
        let longest = self.lines.first().map_or(0, Vec::len);
        self.release(finished_lines.max(self.held.len().saturating_sub(longest)))
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.release(self.held.len())
    }

    /// Gives up what is held before `end`, and the rest of any secret that begins there.
    fn release(&mut self, end: usize) -> Vec<u8> {
        let places = self.lines.iter().flat_map(|line| {
            memchr::memmem::find_iter(&self.held, line).map(|start| (start, start + line.len()))
        });
        let mut places: Vec<_> = places.filter(|&(start, _)| start < end).collect();
        places.sort_unstable();
        let (mut shown, mut done) = (Vec::new(), 0);
        for (start, stop) in places {
            if start >= done {
                shown.extend([&self.held[done..start], BLANK].concat());
            }
            done = done.max(stop);
        }
        shown.extend(&self.held[done..end.max(done)]);
        self.held.drain(..end.max(done));
        shown
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn secrets_go_and_the_rest_stays_however_it_is_cut(
            parts in prop::collection::vec("(key|key-2|[kx{\n]{0,6}) ", 0..12),
            size in 1..9_usize,
        ) {
            let secrets = ["key\n", "{\r\n  key-2\r\n}"].map(|it| it.as_bytes().to_vec().into());
            let (mut censor, text) = (Censor::new(&secrets), parts.concat());
            let mut shown: Vec<_> =
                text.as_bytes().chunks(size).flat_map(|chunk| censor.pass(chunk)).collect();
            shown.extend(censor.finish());
            let expected = text.replace("key-2", "****").replace("key", "****");
            prop_assert_eq!(String::from_utf8(shown).unwrap(), expected);
        }
    }
}
