/* `taskloomd --agent FILE`: runs a daemon's commands on one node of a Slurm allocation. */
#ifndef TASKLOOM_CLUSTER_AGENT_AGENT_H
#define TASKLOOM_CLUSTER_AGENT_AGENT_H

/*
 * argv[2] is the file with the credential, or "-". Call it before anything else. It returns the
 * exit code: 0 once the daemon has sent it away. Whichever way it ends, its commands end with it.
 */
int agent_main(char **argv);

#endif
