package weights

import (
	"runtime"

	"golang.org/x/sync/errgroup"
)

func (c *checkpoint) Digest() (string, error) { return c.digest() }

func hashShards(format string, shards []*shard) (string, error) {
	sums := make([]string, len(shards))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, s := range shards {
		group.Go(func() (err error) {
			sums[i], err = s.sha256()
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return "", err
	}
	return digestOf(append([]string{format}, sums...)...), nil
}
