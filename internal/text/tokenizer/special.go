package tokenizer

// Special says whether an id is a control token, which Decode can be told to skip.
func (t *Tokenizer) Special(id int32) bool { return t.token(id).special }

// StripsSpace says whether Decode drops one space from the start of a text.
func (t *Tokenizer) StripsSpace() bool { return t.decoder.stripSpace }
