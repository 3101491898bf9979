// Datasets, and the loaders that read them.
import type { Signature } from "./signature.ts";

export const DATA: readonly Signature[] = [
  {
    id: "media-corrupt",
    category: "data",
    pattern:
      /cannot identify image file|image file is truncated|broken data stream when reading image|DecompressionBombError|moov atom not found|Invalid data found when processing input|Format not recogni[sz]ed/,
    sample: "PIL.UnidentifiedImageError: cannot identify image file 'set/4.png'",
    meaning: "an image, a video or a sound file of the dataset can't be decoded",
    fix: "remove or replace that file, or let the dataset skip what it can't read",
    isPermanent: true,
  },
  {
    id: "dataset-format",
    category: "data",
    pattern:
      /Arrow(Invalid|TypeError|NotImplementedError): (?!.*(magic bytes|Expected to (be able to )?read|schema message|offset overflow))|(Generation)?CastError|Couldn't cast array of type|ParserError: Error tokenizing data/,
    sample: "pyarrow.lib.ArrowInvalid: Column(/text) changed from string to number in row 5",
    meaning: "the dataset's records are malformed, or don't all have the same columns and types",
    fix: "correct the record that is named, and give each column one type in all files",
    isPermanent: true,
  },
  {
    id: "archive-corrupt",
    category: "data",
    pattern:
      /Parquet magic bytes not found|Expected to (be able to )?read \d+ (metadata )?bytes|reading schema message|BadZipFile|BadGzipFile|tarfile\.ReadError|Compressed file ended before|pickle data was truncated|EOFError: Ran out of input|truncated file: eof/,
    sample: "EOFError: Ran out of input",
    meaning:
      "a file is empty or cut short: its copy broke off, or another process is still writing it",
    fix: "make or download it again, from one rank only",
  },
  {
    id: "batch-shapes",
    category: "data",
    pattern:
      /each element in list of batch should be of equal size|Unable to create tensor, you should probably activate|default_collate: batch must contain/,
    raisedIn: {
      frame: /collat/i,
      error:
        /stack expects each tensor to be equal size|Trying to resize storage that is not resizable|expected sequence of length \d+ at dim/,
    },
    sample: "RuntimeError: each element in list of batch should be of equal size",
    meaning: "the samples of a batch differ in size or type, so they can't be stacked",
    fix: "pad, truncate or resize them, or give the loader a collate_fn",
    isPermanent: true,
  },
  {
    id: "dataset-empty",
    category: "data",
    pattern:
      /num_samples should be a positive integer|EmptyDatasetError|Found 0 files in|Found no valid file for|Cannot find valid samples|Invalid key: \d+ is out of bounds for size 0|corresponds to no data/,
    sample: "ValueError: num_samples should be a positive integer value, but got num_samples=0",
    meaning: "the dataset has no samples",
    fix: "check its path and its filters, and that this node mounts the volume",
  },
  {
    id: "batch-of-one",
    category: "data",
    pattern: /Expected more than 1 value per channel when training/,
    sample: "ValueError: Expected more than 1 value per channel when training",
    meaning: "batch normalization got a batch of one sample, usually an epoch's last",
    fix: "set drop_last=True, or use a larger batch for each device",
  },
  {
    id: "sequence-too-long",
    category: "data",
    pattern:
      /(prompt|sequence).{0,40} is (longer|larger) than (the maximum model length|max_length)|longer than the maximum model length/,
    sample: "ValueError: The prompt (length 900) is longer than the maximum model length of 512.",
    meaning: "a sample is longer than the limit that the settings give",
    fix: "filter or truncate long samples, or raise the limit",
    isPermanent: true,
  },
  {
    id: "text-encoding",
    category: "data",
    pattern: /Unicode(Decode|Encode)Error: /,
    sample: "UnicodeDecodeError: 'ascii' codec can't decode byte 0xe4 in position 3",
    meaning: "a text is not in the encoding that the script assumes, or the file is not text",
    fix: "name the encoding when you open the file, or set PYTHONUTF8=1",
    isGeneral: true,
  },
  {
    id: "json-malformed",
    category: "data",
    pattern: /JSONDecodeError: /,
    sample: "json.decoder.JSONDecodeError: Extra data: line 2 column 1",
    meaning:
      "a file or an answer is not valid JSON: it is malformed, empty, or still being written",
    fix: "look at the place that the message gives; read JSON Lines a line at a time",
    isGeneral: true,
  },
  {
    id: "loader-died",
    category: "unknown",
    pattern:
      /DataLoader worker .*(exited unexpectedly|killed by signal)|Pin memory thread exited unexpectedly/,
    sample: "RuntimeError: DataLoader worker (pid(s) 31) exited unexpectedly",
    meaning: "a data loader's worker or thread died",
    fix: "run with num_workers=0 to see its own error; check the host's memory and /dev/shm",
    isGeneral: true,
    ask: "memory",
  },
];
