// Package engines tests the router in front of other engines' real programs, and Baton's drafts
// beside theirs. They are too heavy for CI, so its tests carry the build tag "engines".
package engines
