from transformers import Wav2Vec2Config, Wav2Vec2CTCTokenizer

from tests.helpers import manifest


def test_the_tokenizer_writes_every_training_label(moved_export):
    out, _ = moved_export()
    tokenizer = Wav2Vec2CTCTokenizer.from_pretrained(out)
    assert len(tokenizer) == tokenizer.vocab_size and tokenizer.pad_token_id == Wav2Vec2Config().pad_token_id
    for row in manifest(out):
        ids = tokenizer(row["text"]).input_ids
        assert len(ids) == len(row["text"]) and tokenizer.decode(ids, group_tokens=False) == row["text"]
    assert tokenizer.unk_token_id in tokenizer(manifest(out, "validation")[0]["text"]).input_ids
