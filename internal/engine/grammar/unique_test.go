package grammar

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

// Whatever else a schema says of them, every short array of the enum's values is judged as a validator would.
func TestUniqueItemsIsExactBesideOtherKeywords(t *testing.T) {
	values, arrays := []string{`1`, `2`, `"ab"`, `null`}, []string{""}
	for i := 0; strings.Count(arrays[i], ",") < 3; i++ {
		for _, value := range values {
			arrays = append(arrays, arrays[i]+","+value)
		}
	}
	seeds, compiled := uint64(40), 0
	if testing.Short() {
		seeds = 8
	}
	for seed := range seeds {
		random := rand.New(rand.NewPCG(seed, 1))
		schema := fmt.Sprintf(`{"type":"array","uniqueItems":true,"items":{"enum":[%s]},"allOf":[{%q:%s},%s]}`,
			strings.Join(values, ","), []string{"items", "contains"}[seed%2], randomSchema(random, 0), randomSchema(random, 1))
		g, err := small().build("whole", jsonOf(schema))
		if err != nil && !strings.Contains(err.Error(), "admits no output") {
			t.Fatalf("%s: %v", schema, err)
		}
		v := mustValidator(t, schema)
		for _, items := range arrays {
			array := "[" + strings.TrimPrefix(items, ",") + "]"
			if fault := v.check(array); (err == nil && newReader(g).admits(array)) != (fault == nil) {
				t.Errorf("%s: of %s the validator says %v", schema, array, fault)
			}
		}
		if err == nil {
			compiled++
			expectValidOutputs(t, schema, newReader(g), v, random, 2)
		}
	}
	if compiled == 0 {
		t.Error("no schema admits anything")
	}
}

func TestUniqueItemsTakesTheLargestEnumsThatTheManualNames(t *testing.T) {
	for most, values := range map[int]int{2: 44, 3: 18} {
		schema := func(values int) *Expr {
			words := make([]string, values)
			for i := range words {
				words[i] = fmt.Sprintf(`"word %d"`, i)
			}
			return jsonOf(fmt.Sprintf(`{"uniqueItems":true,"maxItems":%d,"items":{"enum":[%s]}}`, most, strings.Join(words, ",")))
		}
		language{schema(values), texts(`["word 17","word 1"]`), texts(`["word 17","word 17"]`)}.check(t)
		expectRefusal(t, schema(values+1), "schema.uniqueItems", "short enum")
	}
}
