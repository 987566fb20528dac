// The types of the server's responses. Only the type checker reads this file.

/**
 * @typedef {"RollingBack" | "Failed" | "Silent" | "Crashing" | "Failing" | "Unreachable" | "Approval" | "Paused"
 *   | "RolledBack" | "Undone" | "Stalled" | "Missing" | "Unreadable" | "Releasing" | "Held" | "Adopting" | "Restarting"
 *   | "Deleting" | "Reverted" | "Steady"} Concern
 * @typedef {"idle" | "waiting" | "active" | "promoted" | "returning" | "failing" | "unreachable" | "cordoned"} Mark
 * @typedef {"promote" | "full" | "pause" | "resume" | "retry" | "undo" | "abort"} Action
 * @typedef {"bad" | "warn" | "busy" | "good" | "quiet"} Tone
 * @typedef {{reason: string, message: string}} Note
 * @typedef {{hub: string | null, user: string | null, namespace: string | null, readOnly: boolean, now: string}} Session
 * @typedef {{rows: Row[], clusterLists: string[][], groups: Group[]}} Board
 * @typedef {{name: string, after: string[], change: string, cells: ({state: string, label: string} | null)[]}} Service
 * @typedef {{at: string, warning: boolean, reason: string, message: string}} Entry
 * @typedef {{entries: Entry[], fault: string | null}} Timeline
 * @typedef {{name: string, result: "Pass" | "Fail" | "NoData" | "Error", message: string, dryRun?: boolean}} Check
 * @typedef {{seconds: number, weight: number, canary: number, primary?: number, limit?: number}} Point
 * @typedef {{name: string, verdict: string, message: string}} Observed
 * @typedef {{name: string, approval: boolean, bakeSeconds: number, clusters: Cluster[]}} Wave
 * @typedef {{status: ClusterStatus, mark: Mark, version: string, share: string, target: string}} Cluster
 */

/**
 * @typedef {object} Row
 * @property {string} namespace
 * @property {string} name
 * @property {Concern} concern
 * @property {string} message
 * @property {string} fleet
 * @property {number} release
 * @property {string} subject
 * @property {string} running
 * @property {number} clusterList
 * @property {string[]} pending
 * @property {string} [since]
 * @property {string} [share]
 * @property {number} clusters
 * @property {Mark[][]} waves
 * @property {string[]} unreachable
 */

/**
 * @typedef {object} Group
 * @property {string} namespace
 * @property {string} name
 * @property {string} phase
 * @property {string} message
 * @property {number} release
 * @property {string[]} waves
 * @property {Service[]} services
 */

/**
 * @typedef {object} ClusterStatus
 * @property {string} name
 * @property {string} state
 * @property {number} weight
 * @property {number} [failedChecks]
 * @property {boolean} [abandoned]
 * @property {string} [podFailure]
 * @property {{user: string, reason?: string}} [cordon]
 * @property {string[]} [images]
 * @property {{updated: number, total: number}} [pods] Of a workload that is updated in place.
 * @property {Check[]} [checks]
 * @property {Note} [waiting]
 * @property {Note} [problem]
 * @property {Note[]} [warnings]
 * @property {{since: string, message: string}} [unreachable]
 */

/**
 * @typedef {object} Release
 * @property {number} number
 * @property {string} state
 * @property {string} stage
 * @property {string} openedAt
 * @property {string} [endedAt]
 * @property {string} [wave]
 * @property {number} weight
 * @property {string[]} [paths]
 * @property {Note} [hold]
 * @property {Note} [cause]
 * @property {string} [pausedBy]
 * @property {{releases: number[]}} [undo]
 * @property {{checks?: Observed[]}} [comparison]
 * @property {{bakedMillis?: number}} progress
 */

/**
 * @typedef {object} Chart
 * @property {string} name
 * @property {boolean} [compared]
 * @property {string} [unit]
 * @property {number} [min]
 * @property {number} [max]
 * @property {string} place
 * @property {Point[]} points
 */

/**
 * @typedef {object} Detail
 * @property {Row} row
 * @property {object} seen
 * @property {string} version
 * @property {{kind?: string, name?: string} | null} workload
 * @property {Release | null} release
 * @property {Wave[]} waves
 * @property {{weight: number, share: string}[]} steps
 * @property {number} failureLimit
 * @property {boolean} compares
 * @property {boolean} isRestarting
 * @property {{from: string | null, to: string}[]} images
 * @property {Chart[]} charts
 * @property {Offer[]} actions
 * @property {{kind: string, message: string}[]} notes
 */

/**
 * @typedef {{action: Action, refusal: string | null, denial: string | null, version: string | null}} Offer
 * @typedef {{namespace: string, name: string, frozen: string | null, frozenBySpec: boolean}} Fleet
 * @typedef {{rollouts: number, inFlight: number, failing: number, unreachable: boolean, cordon: string | null}} Summary
 * @typedef {{clusters: Record<string, Summary>, fleets: Fleet[]}} AllClusters
 * @typedef {{mark: Mark, version: string, inFlight: boolean, share?: string, note?: string}} Place
 * @typedef {{namespace: string, name: string, place: Place}} Placed
 * @typedef {{namespace: string, name: string, cordon: string | null}} Membership
 * @typedef {{name: string, fleets: Membership[], rollouts: Placed[]}} Member
 */

/**
 * The answer for any page. It has one of `board`, `detail`, `allClusters` and `member`.
 * @typedef {object} Content
 * @property {Session} session
 * @property {Board} [board]
 * @property {Detail} [detail]
 * @property {AllClusters} [allClusters]
 * @property {Member} [member]
 * @property {{heardAt: string, fault: string | null}} [freshness]
 * @property {string | null} noController
 */

export {};
