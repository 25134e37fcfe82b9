//! The compressions that Docker undoes. Like it, we go by the content and not by a name or a type.

use std::io::{self, BufReader, Read};

use liblzma::stream::{CONCATENATED, Stream};

const BUFFER_BYTES: usize = 128 << 10;
/// Four times what `xz -9` needs. A stream may claim to need gigabytes.
const XZ_MEMORY_BYTES: u64 = 256 << 20;

/// Undoes gzip, zstd, xz or bzip2, and passes anything else through.
pub fn decompress<'a>(mut reader: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    reader.by_ref().take(6).read_to_end(&mut magic)?;
    let whole =
        BufReader::with_capacity(BUFFER_BYTES, io::Cursor::new(magic.clone()).chain(reader));
    Ok(match magic[..] {
        [0x1f, 0x8b, 8, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(whole)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0] => {
            let stream = Stream::new_stream_decoder(XZ_MEMORY_BYTES, CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(whole, stream))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(whole)),
        _ => Box::new(whole),
    })
}
