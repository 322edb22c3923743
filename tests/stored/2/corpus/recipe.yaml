format_version: 2
normalize:
- lower
- pattern: green
  replace: red
- punctuation
unit: spm
tokenizer: .
language:
- en
sampling_rate: 8000
num_mel_bins: 8
keep_audio: true
level: rms:-20
max_input_len: 2.1
license: apache-2.0
