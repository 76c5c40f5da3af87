#!/usr/bin/env bash
# Commits and tags every published module at version $1, and prints the command that pushes the release. It pushes nothing.
#
# It adds two commits to the current branch:
#   1. The tagged commit, in which each submodule requires the root module at that version, with its checksums in go.sum
#      and with no replace directive. go install rejects a replace directive, and go get ignores it.
#   2. Its revert, so that the submodules on the branch build against the working tree again.
# Both are built outside the working tree, and one transaction updates the branch and the tags, so a failure changes nothing.
set -euo pipefail
cd "$(dirname "$0")/.."

# The published modules, besides the root. The tag of each is DIRECTORY/VERSION.
submodules=(cmd/ratelimitctl connectlimit grpclimit)

fail() {
	echo "release: $1" >&2
	exit 1
}

version=${1:-}
number='(0|[1-9][0-9]*)'
identifier="($number|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
version_pattern="^v$number\\.$number\\.$number(-$identifier(\\.$identifier)*)?\$"
[[ -n $version ]] || fail "VERSION is not set; run, for example: make release VERSION=v0.1.0"
[[ $version =~ $version_pattern ]] || fail "VERSION must have the form v1.2.3 or v1.2.3-rc.1, got '$version'"
major=${BASH_REMATCH[1]}
[[ $major == [01] ]] || fail "VERSION must have major version 0 or 1, got $version; v$major requires module paths that end in /v$major"

head_commit=$(git rev-parse --verify HEAD)
branch_ref=$(git symbolic-ref --quiet HEAD) || fail "HEAD is detached; check out the branch to release"
branch=${branch_ref#refs/heads/}
changes=$(git status --porcelain --untracked-files=normal)
[[ -z $changes ]] || fail "the working tree has uncommitted changes; commit or remove them:"$'\n'"$changes"
tags=("$version" "${submodules[@]/%//$version}")
for tag in "${tags[@]}"; do
	! git show-ref --quiet --verify "refs/tags/$tag" || fail "tag $tag already exists; choose another VERSION"
done
tagger=$(git var GIT_COMMITTER_IDENT) || fail "git has no committer identity; set user.name and user.email"

# with-local-module.sh requires the third-party modules in the cache. go list -export compiles without linking.
for module in . "${submodules[@]}"; do
	GOWORK=off go mod download -C "$module"
	GOWORK=off go list -C "$module" -export ./... >/dev/null || fail "the module in '$module' does not compile"
done

temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
clone=$temp_directory/clone
run_isolated() { scripts/with-local-module.sh "$clone" "$temp_directory/modules" "$@"; }

# A module's checksum excludes its submodules' directories, and the release commit changes no other file. The root module
# therefore has the same checksum at HEAD as at the release commit, so a temporary tag on HEAD provides it.
git clone --quiet --no-tags --shared --no-checkout . "$clone"
run_isolated git -C "$clone" checkout --quiet --detach "$head_commit"
run_isolated git -C "$clone" tag "$version"
root_module=$(GOWORK=off go list -m)
module_files=()
for module in "${submodules[@]}"; do
	run_isolated go mod edit -C "$clone/$module" -dropreplace="$root_module" -require="$root_module@$version"
	run_isolated go mod edit -C "$clone/$module" -json >"$temp_directory/go.mod.json"
	! grep -qE '"(Replace|Exclude)": \[' "$temp_directory/go.mod.json" ||
		fail "$module/go.mod has an exclude directive, or a replace directive for a module other than $root_module; remove it"
	run_isolated go mod download -C "$clone/$module" "$root_module" || fail "cannot add $root_module@$version to $module/go.sum"
	module_files+=("$module/go.mod" "$module/go.sum")
done

release_tree=$(
	export GIT_INDEX_FILE=$temp_directory/index
	git read-tree "$head_commit" && git --work-tree="$clone" add -- "${module_files[@]}" && git write-tree
)
release_commit=$(git commit-tree "$release_tree" -p "$head_commit" -m "Release $version" \
	-m "The published submodules require the root module at $version and have no replace directive, so that go install and go get work.")
development_commit=$(git commit-tree "$head_commit^{tree}" -p "$release_commit" -m "Resume development after $version" \
	-m "Restore the replace directives, so that the submodules build against the working tree.")

ref_updates="update $branch_ref $development_commit $head_commit"
for tag in "${tags[@]}"; do
	tag_object=$(printf 'object %s\ntype commit\ntag %s\ntagger %s\n\nRelease %s\n' "$release_commit" "$tag" "$tagger" "$version" | git mktag)
	ref_updates+=$'\n'"create refs/tags/$tag $tag_object"
done
git update-ref -m "release: $version" --stdin <<<"$ref_updates"

remote=$(git config "branch.$branch.remote") || remote=origin
[[ $remote != . ]] || remote=origin
cat <<MESSAGE
Tagged $(git rev-parse --short "$release_commit") as ${tags[*]}. Nothing was pushed.
To publish the release, run:
  git push --atomic $remote $(printf %q "$branch") ${tags[*]}
To undo it before that, run:
  git tag --delete ${tags[*]} && git reset --keep $(git rev-parse --short "$head_commit")
MESSAGE
