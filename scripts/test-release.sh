#!/usr/bin/env bash
# Tests make release in a scratch clone of the working tree, uncommitted changes included. It creates no tag in this
# repository, and stores no version of this project in the user's module cache.
set -euo pipefail
cd "$(dirname "$0")/.."

project_directory=$PWD
root_module=$(GOWORK=off go list -m)
submodules=(cmd/ratelimitctl connectlimit grpclimit)
temp_directory=$(mktemp -d)
trap 'rm -rf "$temp_directory"' EXIT
origin=$temp_directory/origin
clone=$temp_directory/clone

fail() {
	echo "FAIL: $1" >&2
	exit 1
}

# assert_equal LABEL GOT EXPECTED
assert_equal() {
	[[ $2 == "$3" ]] || fail "$1: got"$'\n'"$2"$'\n'"expected"$'\n'"$3"
}

# print_state prints the refs and the uncommitted changes of the clone.
print_state() {
	git show-ref --head
	git status --porcelain --ignored
}

# assert_rejected MESSAGE [MAKE_ARGUMENT...] checks that make release fails with MESSAGE and changes nothing.
assert_rejected() {
	local message=$1 state_before output
	shift
	state_before=$(print_state)
	! output=$(make release "$@" 2>&1) || fail "make release $* succeeded, expected the error '$message'"
	[[ $output == *"$message"* ]] || fail "make release $*: got '$output', expected the error '$message'"
	assert_equal "state after the rejected make release $*" "$(print_state)" "$state_before"
}

# assert_released VERSION runs make release, checks the refs and the working tree, and sets push_command from its output.
assert_released() {
	local version=$1 tree_before origin_before output tag
	local expected_tags=("${submodules[@]/%//$version}" "$version")
	tree_before=$(git rev-parse 'HEAD^{tree}')
	origin_before=$(git -C "$origin" show-ref)
	output=$(make release VERSION="$version")

	assert_equal "tags of $version" "$(git tag --list "*$version")" "$(printf '%s\n' "${expected_tags[@]}")"
	for tag in "${expected_tags[@]}"; do
		assert_equal "commit of tag $tag" "$(git rev-parse "$tag^{commit}")" "$(git rev-parse HEAD~)"
	done
	# With identical files, make build and make test behave as they did before the release.
	assert_equal "tree of the branch after $version" "$(git rev-parse 'HEAD^{tree}')" "$tree_before"
	assert_equal "uncommitted changes after $version" "$(git status --porcelain --ignored)" ""
	assert_equal "refs of origin after $version" "$(git -C "$origin" show-ref)" "$origin_before"
	push_command=$(grep '^  git push ' <<<"$output") || fail "make release printed no git push command: $output"
}

# run_isolated COMMAND [ARGUMENT...] resolves this project's modules from $repository. It prints stderr only on failure.
run_isolated() {
	"$project_directory/scripts/with-local-module.sh" "$repository" "$temp_directory/modules" "$@" 2>"$temp_directory/stderr" ||
		fail "$*:"$'\n'"$(cat "$temp_directory/stderr")"
}

# assert_installable REPOSITORY VERSION checks the tagged modules as a user who has only the git URL of REPOSITORY.
assert_installable() {
	local repository=$1 version=$2 module
	local directory=$temp_directory/$version
	mkdir "$directory"

	GOBIN=$directory run_isolated go install "$root_module/cmd/ratelimitctl@$version"
	"$directory/ratelimitctl" help >/dev/null
	assert_equal "version of $root_module in ratelimitctl" \
		"$(run_isolated go version -m "$directory/ratelimitctl" | awk -v path="$root_module" '$1 == "dep" && $2 == path { print $3 }')" "$version"

	for module in connectlimit grpclimit; do
		mkdir "$directory/$module"
		printf 'package consumer\n\nimport _ "%s"\n' "$root_module/$module" >"$directory/$module/consumer.go"
		run_isolated go mod init -C "$directory/$module" example.com/consumer
		run_isolated go get -C "$directory/$module" "$root_module/$module@$version"
		run_isolated go build -C "$directory/$module" ./...
		assert_equal "version of $root_module in a consumer of $module" \
			"$(run_isolated go list -C "$directory/$module" -m "$root_module")" "$root_module $version"
	done

	# go install and go get ignore the module's own go.sum. Go verifies it only when the module is the main module.
	git clone --quiet --config advice.detachedHead=false --branch "$version" "$repository" "$directory/checkout"
	for module in "${submodules[@]}"; do
		! grep -q '^replace' "$directory/checkout/$module/go.mod" || fail "$module/go.mod has a replace directive at $version"
		run_isolated go list -C "$directory/checkout/$module" -deps ./... >/dev/null
	done
}

# A consumer's module graph may include third-party modules that a build does not download.
for module in . "${submodules[@]}"; do
	GOWORK=off go mod download -C "$module"
done

# The origin has one commit and no tags, so the test also works in a shallow checkout and after a real v0.1.0.
mkdir "$origin"
git ls-files -z --cached --others --exclude-standard | while IFS= read -r -d '' file; do
	[[ ! -e $file ]] || printf '%s\0' "$file"
done | tar -c -f - --null -T - | tar -x -f - -C "$origin"

# shellcheck disable=SC2046 # one word for each variable
unset $(git rev-parse --local-env-vars) MAKEFLAGS VERSION
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 GIT_ALLOW_PROTOCOL=file
export GIT_AUTHOR_NAME=test GIT_AUTHOR_EMAIL=test@example.com GIT_COMMITTER_NAME=test GIT_COMMITTER_EMAIL=test@example.com
# -trimpath keeps the path of the clone out of the build cache's keys.
export GOFLAGS='-trimpath -buildvcs=false' GOPROXY=off

git -C "$origin" init --quiet --initial-branch=main
git -C "$origin" add --all --force
git -C "$origin" commit --quiet --message "Copy the working tree"
git -C "$origin" config receive.denyCurrentBranch updateInstead
git clone --quiet "$origin" "$clone"
cd "$clone"

assert_rejected "VERSION is not set"
for version in 0.1.0 v0.1 v0.01.0 v0.1.0+build v0.1.0- v0.1.0-rc.01 "v0.1.0 v0.1.1" "v0.1.0'" latest; do
	assert_rejected "VERSION must have the form" VERSION="$version"
done
assert_rejected "major version 0 or 1" VERSION=v2.0.0
assert_rejected "major version 0 or 1" VERSION=v10.0.0

echo >>README.md
assert_rejected "uncommitted changes" VERSION=v0.1.0
git add README.md
assert_rejected "uncommitted changes" VERSION=v0.1.0
git reset --quiet --hard
touch untracked
assert_rejected "uncommitted changes" VERSION=v0.1.0
rm untracked

git tag grpclimit/v0.1.0
assert_rejected "tag grpclimit/v0.1.0 already exists" VERSION=v0.1.0
git tag --delete grpclimit/v0.1.0 >/dev/null

git checkout --quiet --detach
assert_rejected "HEAD is detached" VERSION=v0.1.0
git checkout --quiet main

printf 'package connectlimit\n\nvar _ = undefinedName\n' >connectlimit/invalid.go
git add connectlimit/invalid.go
git commit --quiet --message "Add a compile error"
assert_rejected "'connectlimit' does not compile" VERSION=v0.1.0
git reset --quiet --hard HEAD~

# The last step fails, because this tag conflicts with the name of another. The branch and the other tags must not change.
git tag grpclimit
assert_rejected "refs/tags/grpclimit/v0.1.0" VERSION=v0.1.0
git tag --delete grpclimit >/dev/null

assert_released v0.1.0
assert_installable "$clone" v0.1.0
assert_rejected "tag v0.1.0 already exists" VERSION=v0.1.0

# The second release has a different checksum for the root module, and is installed from origin after the printed push.
echo >>README.md
git commit --quiet --all --message "Change the root module"
assert_released v0.1.1
eval "$push_command --quiet"
assert_equal "branch of origin after the push" "$(git -C "$origin" rev-parse main)" "$(git rev-parse main)"
assert_installable "$origin" v0.1.1

echo "ok  make release"
