format_version: 1
format: null
audio_root: null
columns: {}
keep_columns: []
alignments: null
normalize: []
unit: char
vocab: null
blank_token: null
spm_model: null
spm_type: unigram
vocab_size: null
tokenizer: null
voice: null
cleaner: none
tones: false
tones_vocab: null
features: fbank
sampling_rate: 16000
num_mel_bins: 4
keep_audio: false
dtype: float32
cmvn: global
level: null
min_input_len: null
max_input_len: 2.1
min_output_len: null
max_output_len: null
min_output_input_ratio: null
max_output_input_ratio: null
ctc_subsampling: null
drop: []
exclude: exclude.txt
split: {}
split_by: recording
speed_perturb: []
license: mit
language: []
inputs:
- name: read
  language: en
  where:
  - text != ann@example.org
where:
- text != bob@example.org
