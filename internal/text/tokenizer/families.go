package tokenizer

// byteLevelFamily is the part of a byte-level tokenizer that GGUF files only name, in tokenizer.ggml.pre.
type byteLevelFamily struct {
	splits     []string
	composes   bool // text is normalized to NFC
	wholeWords bool // a word that is a token is not merged
	addsBOS    bool // unless the file says
}

// wordsWithDigits is the split of Llama 3 and Qwen, which differ in how they group digits.
func wordsWithDigits(digits string) []string {
	return []string{`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|` + digits + `| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`}
}

var (
	gpt2Family   = byteLevelFamily{splits: []string{byteLevelWords}}
	digitsFamily = byteLevelFamily{splits: []string{`\p{N}`, byteLevelWords}}
	llama3Family = byteLevelFamily{splits: wordsWithDigits(`\p{N}{1,3}`), wholeWords: true, addsBOS: true}
	qwen2Family  = byteLevelFamily{splits: wordsWithDigits(`\p{N}`), composes: true}
	tekkenFamily = byteLevelFamily{wholeWords: true, addsBOS: true, splits: []string{
		`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|` +
			`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|` +
			`\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
	}}
)

var byteLevelFamilies = map[string]byteLevelFamily{
	"gpt-2":  gpt2Family,
	"smollm": digitsFamily, "starcoder": digitsFamily, "refact": digitsFamily,
	"llama-bpe": llama3Family, "llama3": llama3Family, "llama-v3": llama3Family,
	"qwen2": qwen2Family, "deepseek-r1-qwen": qwen2Family,
	"tekken": tekkenFamily,
}
