package bench

import (
	"math/rand/v2"
	"strings"
)

// words are so common that, after a space, each is one token in the usual vocabularies.
var words = strings.Fields(`the and for that with this from have they will would there their what about which when make
	like time just know take people into year your good some could them other than then look only come over think also
	back after work first well even want because these give most water house light world school place hand part week
	case point group number night home room money story fact month book word side kind head friend hour game line city
	name team idea body face door health history result change reason morning girl moment force food music river road
	tree paper table market field color plan power land fire small large green open early young long great little right`)

// A passage is made-up tokens. Two with one key begin alike.
type passage struct {
	key    uint64
	tokens int
}

// A prompt is a data set's text, or else passages, which are spelled out only shortly before they are sent.
type prompt struct {
	text     string
	passages []passage
}

// pick returns a number below n for each token.
func (p prompt) pick(n int) []int {
	var picked []int
	for _, passage := range p.passages {
		rng := rand.New(rand.NewPCG(passage.key, 0))
		for range passage.tokens {
			picked = append(picked, rng.IntN(n))
		}
	}
	return picked
}

func (p prompt) String() string {
	var text strings.Builder
	text.WriteString(p.text)
	for _, i := range p.pick(len(words)) {
		text.WriteByte(' ')
		text.WriteString(words[i])
	}
	return text.String()
}

// Each use of randomness has a stream of its own, so that an option changes only what it is about.
const (
	shapeStream = iota
	arrivalStream
	probeStream
	textStream // and up, one for each run
)

func stream(seed uint64, n int) *rand.Rand {
	return rand.New(rand.NewPCG(seed, uint64(n)))
}
